"""The exact remainder of two floats, in a fixed number of steps.

A float32 computed in float64 gets long division, a few dozen bits of the quotient at a time.

In a float's own width that would take too many steps. With x = a · 2^i and y = m · 2^j for integers
a and m, the remainder is (a · 2^(i - j) mod m) · 2^j, and that power is found by squaring modulo m.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, fusing


def reach(dtype: np.dtype) -> int:
    """The largest difference between the exponents of two finite floats."""
    info = jnp.finfo(dtype)
    return int(info.maxexp - 1 - info.minexp + info.nmant)


def by_long_division(x: Array, y: Array, dtype: np.dtype, fused: bool) -> Array:
    """x mod y, where y > 0, for float64 arrays that hold values of the narrower `dtype`.

    Each step takes off the multiple of y · 2^place that is nearest. What is left is short, so a
    fused multiply-add gives it exactly. Without one, the steps are so small that the product fits.
    """
    step, inverse = 49 if fused else min(49, 51 - bits.precision(dtype)), compiler.divide(1, y)
    for place in reversed(range(0, reach(dtype) + 1, step)):
        quotient = bits.nearest_integer(x * inverse, 2.0**place)[0]
        x = fusing.fma(-quotient, y, x) if fused else x - quotient * y
    return jnp.where(x < 0, x + y, x)


def _signed(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"int{8 * dtype.itemsize}")


def power_of_two(exponent: Array, dtype: np.dtype, low: int, high: int) -> Array:
    """2^exponent, once the signed exponent has been clipped to these limits."""
    return bits.power_of_two(bits.to_bits(jnp.clip(exponent, low, high)), dtype)


class Magnitude(NamedTuple):
    """The size of a float, subnormal or not.

    Attributes:
      significand: Zero, or an integer that has the type's full precision, as a float.
      exponent: What the exponent's field would hold if it could go below 1.
    """

    significand: Array
    exponent: Array

    @classmethod
    def of(cls, x: Array) -> "Magnitude":
        places, integer = int(jnp.finfo(x.dtype).nmant), _signed(x.dtype)
        unit = x.dtype.type(2.0**places)
        word, fraction = bits.to_bits(bits.magnitude(x)), bits.word(x, 2**places - 1)

        def with_unit(word: Array) -> Array:
            return bits.from_bits(word & fraction | bits.to_bits(unit), x.dtype)

        def field(word: Array) -> Array:
            return (word >> bits.word(x, places)).astype(integer)

        # A subnormal's bits, read as an integer, are a normal float with the same significand.
        low, count = field(word) == 0, with_unit(word) - unit
        word = jnp.where(low, bits.to_bits(count), word)
        offset = jnp.where(low, integer.type(2 - jnp.finfo(x.dtype).maxexp - places), 0)
        return cls(jnp.where(word == 0, 0, with_unit(word)), field(word) + offset)

    def as_float(self) -> Array:
        """The float, where `significand` may be any number that makes it representable."""
        size, dtype = self.significand, self.significand.dtype
        places = int(jnp.finfo(dtype).nmant)
        unit = dtype.type(2.0**places)
        # A subnormal is a count of the smallest one, and adding `unit` turns that into its bits.
        count = size * power_of_two(self.exponent - 1, dtype, -places - 1, places + 2)
        subnormal = bits.to_bits(count + unit) - bits.to_bits(unit)
        shift = bits.to_bits(self.exponent) << bits.word(size, places)
        normal = bits.to_bits(size) + shift - bits.to_bits(unit)
        return bits.from_bits(jnp.where(count < unit, subnormal, normal), dtype)


@dataclasses.dataclass(frozen=True)
class _InFusedFloats:
    """Residues as floats, with each product in two parts.

    The first quotient is a multiple of 8, and within 7 of the truth even with a GPU's division. So
    what it leaves of the leading part fits a float. A second quotient takes off the rest.
    """

    modulus: Array
    inverse: Array

    @staticmethod
    def number(x: Array) -> Array:
        return x

    def _less_multiple(self, n: Array, estimate: Array, unit: int) -> Array:
        return fusing.fma(-bits.nearest_integer(estimate * self.inverse, unit)[0], self.modulus, n)

    def product(self, a: Array, b: Array) -> Array:
        high = compiler.opaque(a * b)
        rough, low = self._less_multiple(high, high, 8), fusing.fma(a, b, -high)
        return self._less_multiple(rough, rough + low, 1) + low


@dataclasses.dataclass(frozen=True)
class _InIntegers:
    """Residues as integers of the floats' own width.

    Floats estimate the quotient to within 8, which allows for a GPU's division. Both products
    wrap, but their difference is small, and so exact. A second quotient takes off what is left.
    """

    modulus: Array
    inverse: Array

    @staticmethod
    def number(x: Array) -> Array:
        return x.astype(_signed(x.dtype))

    def _less_multiple(self, n: Array, estimate: Array, unit: int) -> Array:
        word = bits.nearest_integer(estimate * self.inverse, unit)[1]
        zero = bits.nearest_integer(jnp.zeros((), estimate.dtype), unit)[1]
        return n - (word - zero).astype(n.dtype) * (self.modulus * unit)

    def product(self, a: Array, b: Array) -> Array:
        real = self.inverse.dtype
        rough = self._less_multiple(a * b, a.astype(real) * b.astype(real), 4)
        return self._less_multiple(rough, rough.astype(real), 1)


def by_squaring(x: Magnitude, y: Magnitude, given: np.dtype, fused: bool) -> Array:
    """|x| mod |y| on the scale of y's significand, for values of type `given`.

    The result means nothing where x has the smaller exponent.
    """
    dtype, kind = x.significand.dtype, _InFusedFloats if fused else _InIntegers
    ring = kind(kind.number(y.significand), compiler.divide(1, y.significand))
    distance = x.exponent - y.exponent
    # The first power is below half of any modulus, as every later residue is, or very nearly.
    largest = int(jnp.finfo(dtype).nmant) - 1
    squarings = next(n for n in range(8) if reach(given) >> n <= largest)
    power = ring.number(power_of_two(distance >> squarings, dtype, 0, largest))
    for place in reversed(range(squarings)):
        power = ring.product(power, jnp.where(distance & 2**place != 0, power + power, power))
    # Less the modulus, the last factor too is below 2^(precision - 1), which bounds the product.
    rest = ring.product(power, ring.number(x.significand - y.significand)).astype(dtype)
    return jnp.where(rest < 0, rest + y.significand, rest)
