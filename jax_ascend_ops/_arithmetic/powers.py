"""|x|^e as 2^(e · log2 |x|). The product magnifies the logarithm's error a hundredfold or more."""

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits, exponential, logarithm
from jax_ascend_ops._arithmetic.fits import PRECISE, Fit
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic

_LOG2 = Fit(
    "log2_ratio",
    "2*atanh(x)/x/log(2)",
    0.1716,
    constant_term=None,
    grades=PRECISE,
    slack=-8,
    slack_by_grade={"double": 0, "half": -4, "double_pair": -11},
)


def log2(arithmetic: Arithmetic, x: Array) -> Number:
    """log2 |x|, for a finite x other than zero, with some ten bits to spare."""
    arithmetic = arithmetic.with_tail_share(2.0**-12)
    f, k = map(arithmetic.exactly, logarithm.split(bits.magnitude(x)))
    s = f / arithmetic.constant(2).plus_smaller(f)
    return k.plus_smaller(arithmetic.odd_polynomial(_LOG2, s.normalized())).normalized()


def moderate(e: Array) -> Array:
    """`e`, cut to a size at which any |x| but 1 overflows or underflows, and no product does."""
    limit = 2.0 ** (bits.precision(e.dtype) + 16)
    return bits.within(e, -limit, limit)


def raised(
    arithmetic: Arithmetic, x: Array, logarithm: Number, e: Number
) -> tuple[Number, exponential.Power]:
    """|x|^e, as a mantissa and a power of two, given log2 |x|."""
    t = logarithm * e
    limit = 2.0 * jnp.finfo(x.dtype).maxexp - 6
    saturated = arithmetic.exactly(bits.within(t.value, -limit, limit))
    return exponential.exp2(arithmetic, t.where(abs(t.value) < limit, saturated))
