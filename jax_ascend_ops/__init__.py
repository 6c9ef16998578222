"""Elementwise operators for JAX: fast, and with error bounds checked on every float32."""

from jax_ascend_ops import _operators, tiling
from jax_ascend_ops._blockwise import blockwise
from jax_ascend_ops._operators import *  # noqa: F403
from jax_ascend_ops._programs.audit import audit
from jax_ascend_ops._programs.inlining import inline
from jax_ascend_ops._programs.reproducible import reproducible
from jax_ascend_ops._programs.substitution import stabilize, substitute, substitutions
from jax_ascend_ops._programs.tune import tune
from jax_ascend_ops._rotary import rotary_table

__all__ = [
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
