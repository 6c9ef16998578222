"""Elementwise operators for JAX: fast, and with error bounds checked on every float32."""

from jax_ascend_ops import _operators, tiling
from jax_ascend_ops._blockwise import blockwise
from jax_ascend_ops._operators import *  # noqa: F403

__all__ = ["blockwise", "tiling"]
__all__ += _operators.__all__
