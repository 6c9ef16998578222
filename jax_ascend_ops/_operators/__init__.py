"""The operators. What is exported here is public, and is a row of `_table.OPERATORS`."""

from jax_ascend_ops._operators.circular import cos, sin, sincos
from jax_ascend_ops._operators.exact import square, trunc
from jax_ascend_ops._operators.exact_phase import sincos_product
from jax_ascend_ops._operators.half_turns import cospi, sinpi
from jax_ascend_ops._operators.hyperbolic import cosh, sinh
from jax_ascend_ops._operators.hyperbolic_tangent import tanh
from jax_ascend_ops._operators.inverse_circular import acos, asin
from jax_ascend_ops._operators.inverse_hyperbolic import acosh, asinh, atanh
from jax_ascend_ops._operators.inverse_tangent import atan
from jax_ascend_ops._operators.tangent import tan

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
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
    "trunc",
]
