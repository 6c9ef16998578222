"""Range reduction for logarithms: takes whole powers of two out of a ratio."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, constants
from jax_ascend_ops._arithmetic.fits import Fit
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic

_ATANH = Fit("atanh", "atanh(x)/x", 0.2005)


def log_ratio(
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
    return whole.plus_smaller(arithmetic.odd_polynomial(_ATANH, s).scaled(2.0))
