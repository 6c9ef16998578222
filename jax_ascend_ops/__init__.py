"""Elementwise operators for JAX: fast, and with error bounds checked on every float32."""

from jax_ascend_ops import tiling
from jax_ascend_ops._operators import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    cos,
    cosh,
    cospi,
    sin,
    sincos,
    sinh,
    sinpi,
    square,
    tan,
    tanh,
    trunc,
)
from jax_ascend_ops._sincos_product import sincos_product
from jax_ascend_ops._tiling import blockwise

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "blockwise",
    "cos",
    "cosh",
    "cospi",
    "sin",
    "sincos",
    "sincos_product",
    "sinh",
    "sinpi",
    "square",
    "tan",
    "tanh",
    "tiling",
    "trunc",
]
