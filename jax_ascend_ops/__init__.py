"""Elementwise operators for JAX, with error bounds checked on every float32.

`tune`, `stabilize` and `reproducible` make a whole program faster, right where it was wrong, or the
same to the bit on every machine.
"""

from jax_ascend_ops import _operators, tiling
from jax_ascend_ops._blockwise import blockwise
from jax_ascend_ops._operators import *  # noqa: F403
from jax_ascend_ops._programs.audit.report import Audit, Finding
from jax_ascend_ops._programs.audit.wrapper import audit
from jax_ascend_ops._programs.inline.wrapper import inline
from jax_ascend_ops._programs.reproducible.wrapper import Reproducible, reproducible
from jax_ascend_ops._programs.stabilize.wrapper import stabilize
from jax_ascend_ops._programs.substitute.report import Substitutions
from jax_ascend_ops._programs.substitute.wrapper import substitute, substitutions
from jax_ascend_ops._programs.tune.report import Tuning
from jax_ascend_ops._programs.tune.tuned import Tuned
from jax_ascend_ops._programs.tune.wrapper import tune
from jax_ascend_ops._rotary import rotary_table

__all__ = [
    "Audit",
    "Finding",
    "Reproducible",
    "Substitutions",
    "Tuned",
    "Tuning",
    "audit",
    "blockwise",
    "inline",
    "reproducible",
    "rotary_table",
    "stabilize",
    "substitute",
    "substitutions",
    "tiling",
    "tune",
]
__all__ += _operators.__all__
