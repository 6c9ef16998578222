"""sinh, cosh and tanh: take whole powers of two out of e^a, and approximate what is left."""

import dataclasses
import math
from fractions import Fraction

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits, constants
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import BARE_DOUBLE, SINGLE, SINGLE_ANYWHERE, Arithmetic
from jax_ascend_ops._kernels.kernel import kernel

_LN2 = float(constants.LN2)
_K_BITS = 12  # Enough for every k, a complex argument's included.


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


def _reduce(arithmetic: Arithmetic, a: Array, limit: float, step: Fraction) -> tuple[Number, Array]:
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
    r, k = _reduce(arithmetic, a, limit, constants.LN2)
    z = r * r
    odd = arithmetic.odd_polynomial("sinh", r, z)
    even = z * arithmetic.polynomial("coshm1", z)
    rising, falling = odd.plus_smaller(even), (-odd).plus_smaller(even)
    return Exponentials(arithmetic, k, math.ceil(limit / _LN2), rising, falling)


def _cosh_or_sinh(arithmetic: Arithmetic, a: Array, sign: int) -> Number:
    overflows = (jnp.finfo(a.dtype).maxexp + 1.25) * _LN2
    parts = exponentials(arithmetic, a, overflows)
    mantissa = parts.mantissa(sign)
    if arithmetic.dtype != a.dtype:
        return mantissa.scaled(parts.power(1, -1))
    # 2^(k-1) itself overflows just before the result does.
    return mantissa.normalized().scaled(parts.power(1, -2)).scaled(2.0)


@kernel("even", shortcuts=(SINGLE, SINGLE_ANYWHERE, BARE_DOUBLE))
def cosh(arithmetic: Arithmetic, a: Array) -> Number:
    return _cosh_or_sinh(arithmetic, a, 1)


@kernel("odd", like_x=True, shortcuts=(SINGLE, SINGLE_ANYWHERE, BARE_DOUBLE))
def sinh(arithmetic: Arithmetic, a: Array) -> Number:
    return _cosh_or_sinh(arithmetic, a, -1)


@kernel("odd", like_x=True, shortcuts=(SINGLE, BARE_DOUBLE))
def tanh(arithmetic: Arithmetic, a: Array) -> Number:
    """(e^2a - 1) / (e^2a + 1), where e^2a = 2^k · (1 + 2r / d) and d = r·coth r - r.

    Clearing d from both sides leaves one short polynomial and one division.
    """
    r, k = _reduce(arithmetic, a, 20.0, constants.LN2 / 2)  # tanh 20 rounds to 1, even in float64.
    d = arithmetic.polynomial("coth", r * r).plus_smaller(-r)
    power = bits.power_of_two(k, arithmetic.dtype)
    growth = arithmetic.exactly(power * 0.5).plus_smaller(arithmetic.constant(-0.5))
    upper = r.scaled(power) + growth * d
    return upper / (upper + d)


@kernel("even", shortcuts=(SINGLE, SINGLE_ANYWHERE, BARE_DOUBLE))
def tanh_slope(arithmetic: Arithmetic, a: Array) -> Number:
    """1 / cosh², which unlike 1 - tanh² does not cancel in the tails."""
    underflows = jnp.finfo(a.dtype).maxexp / 2
    parts = exponentials(arithmetic, a, underflows)
    mantissa, power = parts.mantissa(1), parts.power(-1, 1)
    return (1 / (mantissa * mantissa)).normalized().scaled(power).scaled(power)
