"""asinh, acosh and atanh, each the logarithm of a ratio, which costs one division."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, constants
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._kernels import quadratics
from jax_ascend_ops._kernels.kernel import kernel, nan_where


def _log_ratio(
    arithmetic: Arithmetic, upper: Number, lower: Number, doublings: Array | float = 0.0
) -> Number:
    """ln(2^doublings · upper / lower), as k·ln 2 + 2·atanh s."""
    # A float's bits are a linear estimate of its logarithm, at most 0.087 low. So the nearest
    # integer to their difference leaves a ratio within 2^±0.587, and |s| ≤ 0.2005.
    info = jnp.finfo(arithmetic.dtype)
    difference = bits.to_bits(upper.value) - bits.to_bits(lower.value)
    k = difference + bits.word(difference, 2 ** (info.nmant - 1))
    k = lax.shift_right_arithmetic(k, bits.word(k, info.nmant))
    lower = lower.scaled(bits.power_of_two(k, arithmetic.dtype))

    s = (upper - lower) / (upper + lower)
    whole = arithmetic.exactly(arithmetic.widen(k.astype(np.int32)) + doublings) * constants.LN2
    return whole.plus_smaller(arithmetic.odd_polynomial("atanh", s).scaled(2.0))


@kernel("odd", like_x=True, exceptions={math.inf: math.inf})
def asinh(arithmetic: Arithmetic, a: Array) -> Number:
    x = quadratics.shrunk(arithmetic, a)
    exponential = x.square_plus_one().sqrt().plus_smaller(x.a)
    return _log_ratio(arithmetic, exponential, arithmetic.constant(1), x.halvings)


@kernel(None, exceptions={math.inf: math.inf})
def acosh(arithmetic: Arithmetic, a: Array) -> Number:
    x = quadratics.shrunk(arithmetic, nan_where(a < 1, a))
    exponential = x.a.plus_smaller(x.square_minus_one().sqrt())
    return _log_ratio(arithmetic, exponential, arithmetic.constant(1), x.halvings)


@kernel("odd", like_x=True, exceptions={1.0: math.inf})
def atanh(arithmetic: Arithmetic, a: Array) -> Number:
    one, x = arithmetic.constant(1), arithmetic.exactly(nan_where(a > 1, a))
    return _log_ratio(arithmetic, one.plus_smaller(x), one.plus_smaller(-x)).scaled(0.5)
