"""Range reduction for logarithms: takes whole powers of two out of a number or a ratio."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, constants, subnormals
from jax_ascend_ops._arithmetic.exponential import Power
from jax_ascend_ops._arithmetic.fits import EVERY_GRADE, EXTENDED, SHORTEST_DOUBLE_FIT, Fit
from jax_ascend_ops._arithmetic.numbers import Number, Scaled, Summed
from jax_ascend_ops._arithmetic.precisions import Arithmetic

_ATANH = Fit("atanh", "atanh(x)/x", 0.2005, grades=EVERY_GRADE)
_WIDE_ATANH = Fit("atanh_to_a_third", "atanh(x)/x", 0.3334, grades=EXTENDED)
_QUOTIENT = Fit("log_quotient", "2*atanh(x/2)/x", 0.401, grades=())
NEAR_ONE = {"reach": 0.4143, "start": -0.293, "slack_by_grade": SHORTEST_DOUBLE_FIT}
_LOG1P = Fit("log1p", "log1p(x)/x", **NEAR_ONE)  # type: ignore[arg-type]


def exponent_bits(a: Array) -> Array:
    """k, in the place of a float's exponent, such that a / 2^k lies between √½ and √2."""
    root_half = bits.to_bits(np.asarray(math.sqrt(0.5), a.dtype))
    return bits.to_bits(a) - root_half & bits.word(a, -(2 ** jnp.finfo(a.dtype).nmant))


def as_float(k: Array, dtype: np.dtype) -> Array:
    """The number that `exponent_bits` holds."""
    shift = bits.word(k, jnp.finfo(dtype).nmant)
    return lax.shift_right_arithmetic(k, shift).astype(np.int32).astype(dtype)


def split(a: Array) -> tuple[Array, Array]:
    """f and k, where a = 2^k · (1 + f), for a finite a > 0 that may be subnormal."""
    raised, low = subnormals.normalized(a)
    k = exponent_bits(raised)
    f = bits.from_bits(bits.to_bits(raised) - k, a.dtype) - 1
    offset = jnp.where(low, a.dtype.type(jnp.finfo(a.dtype).minexp), a.dtype.type(0))
    return f, as_float(k, a.dtype) + offset


def quick_split(x: Array, subnormal: bool = True) -> tuple[Array, Array]:
    """f and k · ln 2, where the float32 x is 2^k · (1 + f), in the fewest steps."""
    # The bits of a subnormal, read as an integer, are its value times 2^149.
    word = bits.to_bits(x).astype(np.int32)
    low = word < 2**23
    raised = jnp.where(low, word.astype(x.dtype), x) if subnormal else x
    k = exponent_bits(raised)
    f = bits.from_bits(bits.to_bits(raised) - k, x.dtype) - 1
    # Converted without a shift, the exponent is 2^23 times too large.
    whole = k.astype(np.int32).astype(x.dtype)
    whole = jnp.where(low, whole - 149 * 2.0**23, whole) if subnormal else whole
    return f, whole * float(constants.LN2 / 2**23)


def quick_edges(y: Array, x: Array) -> Array:
    """Mends a float32 logarithm. As unsigned integers, negative numbers lie above every NaN.

    The two zeros are kept apart, since LLVM would merge them into a test that a subnormal passes.
    """
    word, infinity, nan = bits.to_bits(x), np.uint32(0x7F80_0000), np.uint32(0x7FC0_0000)
    y = jnp.where(word == 0, -np.inf, y)
    y = jnp.where(word >= infinity, bits.from_bits(jnp.minimum(word, nan), x.dtype), y)
    return jnp.where(word == np.uint32(2**31), -np.inf, y)


def separated(arithmetic: Arithmetic, x: Number) -> tuple[Number, Array]:
    """m and k, where x = 2^k · m and m lies between √½ and √2, for a normal x > 0."""
    k, one = exponent_bits(x.value), bits.to_bits(arithmetic.dtype.type(1))
    return x.scaled(bits.from_bits(one - k, arithmetic.dtype)), as_float(k, arithmetic.dtype)


def _times_ln2(arithmetic: Arithmetic, k: Array) -> Number:
    k = arithmetic.widen(k)
    if not arithmetic.double_word:
        return arithmetic.exactly(k) * constants.LN2
    precision = bits.precision(k.dtype)
    high, low = constants.pieces(constants.LN2, precision - 11, precision)
    return arithmetic.exactly(k * high).plus_tail(k * low)


def joined(arithmetic: Arithmetic, f: Number, k: Array) -> Number:
    """k · ln 2 + ln(1 + f)."""
    return _times_ln2(arithmetic, k).plus_smaller(near_one(arithmetic, f))


def of_complement(
    tail: Number, power: Power, unless: Array, f: Number, k: Array, rest: Number
) -> Scaled:
    """ln(1 - tail · power), where that product is at most 1 - √½ and may be ever so small.

    Where `unless` holds, it is rest + k · ln 2 + ln(1 + f) instead. One polynomial serves both.
    """
    arithmetic, argument = power.arithmetic, f.where(unless, -tail.scaled(power.value))
    bend = f.where(unless, -tail) * arithmetic.polynomial(_LOG1P, argument)
    return power.times((rest + _times_ln2(arithmetic, k) + bend).where(unless, bend), unless)


def atanh_over_argument(arithmetic: Arithmetic, s: Number) -> Number:
    """atanh(s) / s for |s| ≤ 1/3, in an extended arithmetic."""
    return arithmetic.polynomial(_WIDE_ATANH, s * s)


def near_one(arithmetic: Arithmetic, f: Number) -> Number:
    """ln(1 + f), where 1 + f lies between √½ and √2."""
    return arithmetic.odd_polynomial(_LOG1P, f, f)


def quotient(f: Number) -> Number:
    """u, where ln(1 + f) = 2·atanh(u / 2), whose series is far shorter."""
    return f / (f.scaled(0.5) + 1)


def summed(arithmetic: Arithmetic, u: Number, k: Array) -> Summed:
    """k · ln 2 + 2·atanh(u / 2), for correct rounding."""
    k, (high, low) = arithmetic.widen(k), constants.pieces(constants.LN2, 20, 53)
    return Summed(k * high, k * low + arithmetic.odd_polynomial(_QUOTIENT, u).value)


def nearest_power(arithmetic: Arithmetic, upper: Number, lower: Number) -> tuple[Array, Number]:
    """k, and lower · 2^k, which is within a factor 2^0.587 of `upper`."""
    # A float's bits are a linear estimate of its logarithm, at most 0.087 low.
    info = jnp.finfo(arithmetic.dtype)
    difference = bits.to_bits(upper.value) - bits.to_bits(lower.value)
    k = difference + bits.word(difference, 2 ** (info.nmant - 1))
    k = lax.shift_right_arithmetic(k, bits.word(k, info.nmant))
    return k, lower.scaled(bits.power_of_two(k, arithmetic.dtype))


def log(
    arithmetic: Arithmetic, upper: Number, lower: Number | None, doublings: Array | float = 0.0
) -> Number:
    """ln(2^doublings · upper / lower), where None is 1.

    One division shortens the polynomial enough to pay for itself in float64, but not in fused
    pairs of float32. Unfused pairs are too short to hold a quotient near 1.
    """
    if arithmetic.dtype == np.float64 or not arithmetic.fused:
        return log_ratio(arithmetic, upper, lower or arithmetic.constant(1), doublings)
    high, low = (upper if lower is None else upper / lower).parts
    assert low is not None
    k = exponent_bits(high)
    scale = bits.from_bits(bits.to_bits(np.float32(1)) - k, np.float32)
    f = arithmetic.exactly(high * scale - 1).plus_smaller(arithmetic.exactly(low * scale))
    return joined(arithmetic, f, as_float(k, high.dtype) + doublings)


def log_ratio(
    arithmetic: Arithmetic, upper: Number, lower: Number, doublings: Array | float = 0.0
) -> Number:
    """`log`, as k·ln 2 + 2·atanh s, where |s| ≤ 0.2005."""
    k, lower = nearest_power(arithmetic, upper, lower)
    s = (upper - lower) / (upper + lower)
    whole = arithmetic.exactly(arithmetic.widen(k.astype(np.int32)) + doublings) * constants.LN2
    return whole.plus_smaller(arithmetic.odd_polynomial(_ATANH, s).scaled(2.0))
