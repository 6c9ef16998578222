"""The operators. What is exported here is public, and is a row of `_table.OPERATORS`."""

from jax_ascend_ops._operators.angle import atan2
from jax_ascend_ops._operators.circular import cos, sin, sincos
from jax_ascend_ops._operators.error_function import erf, erfc
from jax_ascend_ops._operators.exact import square, trunc
from jax_ascend_ops._operators.exact_phase import sincos_product
from jax_ascend_ops._operators.exponentials import exp, exp2, expm1
from jax_ascend_ops._operators.gaussian_ramps import gelu
from jax_ascend_ops._operators.half_turns import cospi, sinpi
from jax_ascend_ops._operators.hyperbolic import cosh, sinh
from jax_ascend_ops._operators.hyperbolic_tangent import tanh
from jax_ascend_ops._operators.inverse_circular import acos, asin
from jax_ascend_ops._operators.inverse_hyperbolic import acosh, asinh, atanh
from jax_ascend_ops._operators.inverse_tangent import atan
from jax_ascend_ops._operators.logarithms import log, log1p, log2
from jax_ascend_ops._operators.raising import pow
from jax_ascend_ops._operators.sigmoids import sigmoid, silu
from jax_ascend_ops._operators.soft_ramps import log_sigmoid, softplus
from jax_ascend_ops._operators.tangent import tan

# As most `jnp` code spells them.
arccos, arcsin, arctan, arctan2 = acos, asin, atan, atan2
arccosh, arcsinh, arctanh = acosh, asinh, atanh
power = pow

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "cospi",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "gelu",
    "log",
    "log1p",
    "log2",
    "log_sigmoid",
    "pow",
    "power",
    "sigmoid",
    "silu",
    "sin",
    "sincos",
    "sincos_product",
    "sinh",
    "sinpi",
    "softplus",
    "square",
    "tan",
    "tanh",
    "trunc",
]
