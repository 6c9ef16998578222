"""The operators. What is exported here is public, and is a row of `_table.OPERATORS`."""

from jax_ascend_ops._operators._atan import atan
from jax_ascend_ops._operators._atan2 import atan2
from jax_ascend_ops._operators._betaln import betaln
from jax_ascend_ops._operators._erf import erf, erfc
from jax_ascend_ops._operators._erfinv import erfinv
from jax_ascend_ops._operators._gamma import gamma, lgamma
from jax_ascend_ops._operators._gelu import gelu
from jax_ascend_ops._operators._log1mexp import log1mexp
from jax_ascend_ops._operators._log_cosh import log_cosh
from jax_ascend_ops._operators._log_ndtr import log_ndtr
from jax_ascend_ops._operators._power import pow
from jax_ascend_ops._operators._sigmoid import sigmoid, silu
from jax_ascend_ops._operators._sincos_product import sincos_product
from jax_ascend_ops._operators._sinpi import cospi, sinpi
from jax_ascend_ops._operators._softplus import log_sigmoid, logaddexp, softplus
from jax_ascend_ops._operators._tan import tan
from jax_ascend_ops._operators._tanh import tanh
from jax_ascend_ops._operators.circular import cos, sin, sincos
from jax_ascend_ops._operators.exact import square, trunc
from jax_ascend_ops._operators.exponentials import exp, exp2, expm1
from jax_ascend_ops._operators.hyperbolic import cosh, sinh
from jax_ascend_ops._operators.inverse_circular import acos, asin
from jax_ascend_ops._operators.inverse_hyperbolic import acosh, asinh, atanh
from jax_ascend_ops._operators.logarithms import log, log1p, log2
from jax_ascend_ops._operators.polygammas import digamma, trigamma
from jax_ascend_ops._operators.remainders import fmod, remainder
from jax_ascend_ops._operators.roots import cbrt, rsqrt

# As most `jnp` code spells them.
arccos, arcsin, arctan, arctan2 = acos, asin, atan, atan2
arccosh, arcsinh, arctanh = acosh, asinh, atanh
gammaln, mod, power = lgamma, remainder, pow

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
    "betaln",
    "cbrt",
    "cos",
    "cosh",
    "cospi",
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "fmod",
    "gamma",
    "gammaln",
    "gelu",
    "lgamma",
    "log",
    "log1mexp",
    "log1p",
    "log2",
    "log_cosh",
    "log_ndtr",
    "log_sigmoid",
    "logaddexp",
    "mod",
    "pow",
    "power",
    "remainder",
    "rsqrt",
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
    "trigamma",
    "trunc",
]
