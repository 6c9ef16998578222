"""Range reduction for exponentials: takes whole powers of two out of e^a."""

import dataclasses
import functools
import math
import operator
from fractions import Fraction

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, constants
from jax_ascend_ops._arithmetic.fits import EVERY_GRADE, SHORTEST_DOUBLE_FIT, Fit
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic

LN2 = float(constants.LN2)
_K_BITS = 12  # Enough for every k, a complex argument's included.
_SINH = Fit("sinh", "sinh(x)/x", 0.3468)
# In float64 one more term is cheap, and leaves few float32 results misrounded.
_COSHM1 = Fit(
    "coshm1", "2*(sinh(x/2)/x)^2", 0.3468, None, "1/2", slack=2, slack_by_grade={"double": -6}
)
_EXP = Fit("exp", "exp(x)", 0.3468, -0.3468, grades=EVERY_GRADE, slack_by_grade=SHORTEST_DOUBLE_FIT)
_EXP2 = Fit("exp2", "2^x", 0.5001, -0.5001, slack_by_grade=SHORTEST_DOUBLE_FIT)

_SHORT_EXP2 = Fit("exp2_short", "2^x", 0.5001, -0.5001, grades=("single",), slack=1.5)


@dataclasses.dataclass(frozen=True)
class Exponentials:
    """e^a = 2^k · (1 + rising) and e^-a = 2^-k · (1 + falling).

    Attributes:
      k: A word whose low bits are k.
      k_limit: No k is larger.
    """

    arithmetic: Arithmetic
    k: Array
    k_limit: int
    rising: Number
    falling: Number

    def exponent(self) -> Array:
        """k, as an int32."""
        return self.k.astype(jnp.int32) & (2**_K_BITS - 1)

    def power(self, times: int, offset: int = 0) -> Array:
        """2^(times·k + offset)."""
        return bits.power_of_two(self.k * bits.word(self.k, times), self.arithmetic.dtype, offset)

    def mantissa(self, sign: int) -> Number:
        """cosh a (sign 1) or sinh a (sign -1) over 2^(k-1). The ones cancel exactly at k = 0."""
        arithmetic, k = self.arithmetic, self.k
        if 2 * self.k_limit > -jnp.finfo(arithmetic.dtype).minexp:
            negligible = bits.word(k, bits.precision(arithmetic.dtype))
            k = jnp.minimum(k & bits.word(k, 2**_K_BITS - 1), negligible)
        weight = bits.power_of_two(k * bits.word(k, -2), arithmetic.dtype)
        weight = weight if sign > 0 else -weight
        ones = arithmetic.constant(1).plus_smaller(arithmetic.exactly(weight))
        return ones.plus_smaller(self.rising.plus_smaller(self.falling.scaled(weight)))


def split(arithmetic: Arithmetic, x: Number, limit: float, step: Fraction) -> tuple[Number, Array]:
    """r, and a word whose low bits are k, where x = k·step + r and |x| ≤ limit."""
    leading, rest = x.parts
    # A fused product's low part is too small to matter to k.
    k, k_bits = bits.nearest_integer((leading if arithmetic.fused else x.value) * (1 / float(step)))
    precision = bits.precision(arithmetic.dtype)
    width = precision if arithmetic.widened else precision - math.ceil(limit / step).bit_length()
    high, low = constants.pieces(step, width, precision)
    r = arithmetic.exactly(leading - k * high)
    if low and not arithmetic.widened:
        rest = k * -low if rest is None else k * -low + rest
    return (r if rest is None else r.plus_tail(rest)), k_bits


def reduce(arithmetic: Arithmetic, a: Array, limit: float, step: Fraction) -> tuple[Number, Array]:
    """r and k as from `split`, for x = min(a, limit), where a ≥ 0."""
    return split(arithmetic, arithmetic.exactly(bits.at_most(a, limit)), limit, step)


def nearest_power(x: Array) -> tuple[Array, Array]:
    """The integer k nearest x, and 2^k: zero just below the normal range, and ∞ just above it.

    The number whose addition rounds x holds the exponent's bias too, which saves a step.
    """
    info = jnp.finfo(x.dtype)
    shifter = 1.5 * 2.0**info.nmant + (info.maxexp - 1)
    shifted = compiler.opaque(x + shifter)
    power = bits.to_bits(shifted) << bits.word(x, info.nmant)
    return shifted - shifter, bits.from_bits(power, x.dtype)


def short_exp2(arithmetic: Arithmetic, x: Array) -> tuple[Number, Array]:
    """2^x as a mantissa, good to 23 bits, and a power of two that must be normal."""
    k, power = nearest_power(x)
    return arithmetic.polynomial(_SHORT_EXP2, arithmetic.exactly(x - k)), power


def far(x: Array) -> float:
    """Beyond ± this, e^x overflows or rounds to zero, even times a power of x."""
    return 0.9 * jnp.finfo(x.dtype).maxexp


def underflows(x: Array) -> Array:
    """Where e^x is below the smallest normal float32."""
    return x <= -126 * LN2  # As a float32, this rounds away from zero.


def split_exp(arithmetic: Arithmetic, x: Number) -> tuple[Number, Array]:
    """r and k for e^x, where |x| is not much more than `far`."""
    return split(arithmetic, x, 1.3 * jnp.finfo(arithmetic.dtype).maxexp, constants.LN2)


def exp(arithmetic: Arithmetic, x: Number) -> tuple[Number, "Power"]:
    """e^x, as a mantissa within a factor √2 of 1, and a power of two."""
    r, k = split_exp(arithmetic, x)
    return arithmetic.polynomial(_EXP, r), Power(arithmetic, k)


def exp2(arithmetic: Arithmetic, x: Number) -> tuple[Number, "Power"]:
    """2^x, as a mantissa within a factor √2 of 1, and a power of two.

    |x| must be at most twice the largest exponent, minus 4.
    """
    r, k = split(arithmetic, x, 1, Fraction(1))
    return arithmetic.polynomial(_EXP2, r), Power(arithmetic, k)


@dataclasses.dataclass(frozen=True)
class Power:
    """2^k, where k may reach about twice as far as the working type's exponents do."""

    arithmetic: Arithmetic
    k: Array  # A word whose low bits are k.

    @functools.cached_property
    def factors(self) -> tuple[Array, ...]:
        dtype, word = self.arithmetic.dtype, functools.partial(bits.word, self.k)
        if self.arithmetic.widened:
            return (bits.power_of_two(self.k, dtype),)
        info = jnp.finfo(dtype)
        both = self.k + word(2 * info.maxexp - 2)
        first = both >> word(1) << word(info.nmant)
        second = (both << word(info.nmant)) - first
        return bits.from_bits(first, dtype), bits.from_bits(second, dtype)

    @functools.cached_property
    def value(self) -> Array:
        """As one float, which may underflow."""
        return functools.reduce(operator.mul, self.factors)

    def times(self, mantissa: Number, unless: Array | None = None) -> Scaled:
        if unless is None:
            return Scaled(mantissa, self.factors)
        return Scaled(mantissa, [jnp.where(unless, 1.0, factor) for factor in self.factors])


def exponentials(arithmetic: Arithmetic, a: Array, limit: float) -> Exponentials:
    """The two exponentials of min(a, limit)."""
    r, k = reduce(arithmetic, a, limit, constants.LN2)
    z = r * r
    odd = arithmetic.odd_polynomial(_SINH, r, z)
    even = z * arithmetic.polynomial(_COSHM1, z)
    rising, falling = odd.plus_smaller(even), (-odd).plus_smaller(even)
    return Exponentials(arithmetic, k, math.ceil(limit / LN2), rising, falling)
