"""Range reduction for exponentials: takes whole powers of two out of e^a."""

import dataclasses
import math
from fractions import Fraction

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits, constants
from jax_ascend_ops._arithmetic.fits import Fit
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic

LN2 = float(constants.LN2)
_K_BITS = 12  # Enough for every k, a complex argument's included.
_SINH = Fit("sinh", "sinh(x)/x", 0.3468)
# In float64 one more term is cheap, and leaves few float32 results misrounded.
_COSHM1 = Fit(
    "coshm1", "2*(sinh(x/2)/x)^2", 0.3468, None, "1/2", slack=2, slack_by_grade={"double": -6}
)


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


def reduce(arithmetic: Arithmetic, a: Array, limit: float, step: Fraction) -> tuple[Number, Array]:
    """r, and a word whose low bits are k, where min(a, limit) = k·step + r."""
    wide = arithmetic.widen(bits.at_most(a, limit))
    k, k_bits = bits.nearest_integer(wide * (1 / float(step)))
    if wide.dtype != a.dtype:
        return arithmetic.exactly(wide - k * float(step)), k_bits
    precision = bits.precision(wide.dtype)
    high, low = constants.pieces(step, precision - math.ceil(limit / step).bit_length(), precision)
    return arithmetic.exactly(wide - k * high).plus_tail(k * -low), k_bits


def exponentials(arithmetic: Arithmetic, a: Array, limit: float) -> Exponentials:
    """The two exponentials of min(a, limit)."""
    r, k = reduce(arithmetic, a, limit, constants.LN2)
    z = r * r
    odd = arithmetic.odd_polynomial(_SINH, r, z)
    even = z * arithmetic.polynomial(_COSHM1, z)
    rising, falling = odd.plus_smaller(even), (-odd).plus_smaller(even)
    return Exponentials(arithmetic, k, math.ceil(limit / LN2), rising, falling)
