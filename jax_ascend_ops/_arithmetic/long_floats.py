"""Floats with a 64-bit significand, made of 32-bit integers, for devices without float64."""

from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_U = np.uint32


class LongFloat(NamedTuple):
    """(high · 2^32 + low) · 2^(exponent - 64), which is not negative. `low` is None for zero."""

    high: Any
    low: Any
    exponent: Any

    @classmethod
    def below_one(cls, value: Fraction) -> "LongFloat":
        """A constant from 1/2 up to 1."""
        high, low = divmod(round(value * 2**64), 2**32)
        return cls(_U(high), _U(low), np.int32(0))

    @classmethod
    def of_integer(cls, high: Array | None, low: Array, exponent: Any) -> "LongFloat":
        """The unsigned integer high:low times 2^exponent, with its leading zeros shifted out."""
        if high is None:
            zeros = lax.clz(low)
            return cls(low << (zeros & _U(31)), None, exponent + 32 - zeros.astype(np.int32))
        empty = high == 0
        high, low = jnp.where(empty, low, high), jnp.where(empty, _U(0), low)
        zeros = lax.clz(high) & _U(31)
        exponent = exponent + jnp.where(empty, 32, 64) - zeros.astype(np.int32)
        return cls(funnel(high, low, zeros), low << zeros, exponent)

    def times(self, other: "LongFloat") -> "LongFloat":
        """The top 64 bits of the product, at most 3 too low in the last place."""
        high, low = high_product(self.high, other.high), self.high * other.high
        for upper, lower in ((self.high, other.low), (other.high, self.low)):
            if lower is not None:
                carried = high_product(upper, lower)
                low = low + carried
                high = high + (low < carried).astype(_U)
        return LongFloat(high, low, self.exponent + other.exponent)

    def modulo_two(self) -> tuple[Array, Array]:
        """The 64 bits from the units place down, for a number below 2^32. Otherwise, garbage."""
        shift = jnp.clip(self.exponent + 63, 0, 95).astype(_U)  # Leftwards, from 64 bits down.
        words = [_U(0), _U(0), self.high, self.low, _U(0)]
        chosen: list[Any] = words[:3]
        for i in (1, 2):
            beyond = shift >= _U(32 * i)
            chosen = [
                jnp.where(beyond, new, old) for new, old in zip(words[i:], chosen, strict=False)
            ]
        first, second, third = chosen
        return funnel(first, second, shift & _U(31)), funnel(second, third, shift & _U(31))


def high_product(a: Any, b: Any) -> Array:
    """The upper 32 bits of a · b.

    Not `lax.mulhi`: that is exported as a 64-bit product, and jax 0.10 cannot shard it.
    """
    half, mask = _U(16), _U(0xFFFF)
    a_high, a_low, b_high, b_low = a >> half, a & mask, b >> half, b & mask
    first = a_low * b_high + (a_low * b_low >> half)
    second = a_high * b_low + (first & mask)
    return a_high * b_high + (first >> half) + (second >> half)


def funnel(high: Array, low: Array, shift: Array) -> Array:
    """The top word of high:low shifted left by 0 to 31 bits."""
    return high << shift | (low >> _U(1)) >> (_U(31) - shift)
