"""Numbers that are the unevaluated sum of two floats."""

from __future__ import annotations

import dataclasses
import functools
import math
from fractions import Fraction
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, constants
from jax_ascend_ops._arithmetic.fusing import fma, product
from jax_ascend_ops._arithmetic.numbers import Floats, Number, rounded_sum


def _total(*terms: Floats | None) -> Floats:
    """The rounded sum of the terms that are present; None if none is."""
    present = [term for term in terms if term is not None]
    return functools.reduce(lambda a, b: a + b, present) if present else None


def _times(a: Floats | None, b: Floats | None) -> Floats | None:
    return None if a is None or b is None else a * b


def _half_head(x: Array) -> Array:
    return bits.head(x, bits.precision(x.dtype) // 2)


@dataclasses.dataclass(frozen=True, eq=False)
class Pair(Number):
    """high + low, good to about one and a half times the precision of either.

    That is all that a result within 1 ULP needs, and it costs half of what full double-word
    arithmetic does. Pairs are not renormalized: an operation's error is one rounding of `low`.

    Attributes:
      high: The leading part.
      low: The rest; None where it is known to be zero.
      short: Whether `high` is known to use at most half of the significand's bits.
    """

    high: Floats
    low: Floats | None = None
    short: bool = False

    @classmethod
    def exactly(cls, x: Array) -> Self:
        return cls(x)

    @classmethod
    def constant(cls, value: float | Fraction, dtype: np.dtype) -> Self:
        precision = bits.precision(dtype)
        high, low = constants.pieces(Fraction(value), precision // 2, precision)
        return cls(dtype.type(high), dtype.type(low) if low else None, short=True)

    @property
    def value(self) -> Array:
        return self._value

    @functools.cached_property
    def _value(self) -> Floats:
        return _total(self.high, self.low)

    @functools.cached_property
    def _halves(self) -> tuple[Floats, Floats | None]:
        """A head whose product with another head is exact, and the rest."""
        if self.short:
            return self.high, self.low
        head = _half_head(self.high)
        return head, _total(self.high - head, self.low)

    @property
    def parts(self) -> tuple[Array, Array | None]:
        return self.high, self.low

    def for_narrowing(self, ties: bool = False) -> Array:
        pair = self.normalized()
        if pair.low is None:
            return pair.high
        high, one = bits.to_bits(pair.high), np.uint32(1)
        overshoots = (high ^ bits.to_bits(pair.low)) >> np.uint32(31)
        odd = bits.from_bits(high - overshoots | one, np.float32)
        return jnp.where(abs(pair.low) > (abs(pair.high) * 2.0**-31 if ties else 0), odd, pair.high)

    def plus_smaller(self, other: Self) -> Self:
        high = rounded_sum(self.high, other.high)
        error = (self.high - high) + other.high
        return type(self)(high, _total(error, _total(self.low, other.low)))

    def plus_tail(self, tail: Array | float) -> Self:
        return type(self)(self.high, _total(self.low, tail), self.short)

    def scaled(self, factor: Array | float) -> Self:
        return type(self)(self.high * factor, _times(self.low, factor), self.short)

    def flipped(self, sign: Array) -> Self:
        low = None if self.low is None else bits.flip(self.low, sign)
        return type(self)(bits.flip(self.high, sign), low, self.short)

    def normalized(self) -> Self:
        return (
            self if self.low is None else type(self)(self.high).plus_smaller(type(self)(self.low))
        )

    def where(self, condition: Array, otherwise: Self) -> Self:
        high = jnp.where(condition, self.high, otherwise.high)
        short = self.short and otherwise.short
        if self.low is None and otherwise.low is None:
            return type(self)(high, None, short)
        lows = (high.dtype.type(0) if low is None else low for low in (self.low, otherwise.low))
        return type(self)(high, jnp.where(condition, *lows), short)

    def sqrt(self) -> Self:
        root = compiler.sqrt(self.value)
        head = _half_head(root)
        rest = _total(self.high - head * head, self.low)
        smallest = jnp.finfo(root.dtype).smallest_normal
        return type(self)(
            head, compiler.divide(rest, bits.at_least(head + root, smallest)), short=True
        )

    def _add(self, other: Self) -> Self:
        high = rounded_sum(self.high, other.high)
        share = high - self.high
        if isinstance(self.high, np.generic):
            share = compiler.opaque(share)
        error = (self.high - (high - share)) + (other.high - share)
        return type(self)(high, _total(error, _total(self.low, other.low)))

    def _multiply(self, other: Self) -> Self:
        (head, tail), (other_head, other_tail) = self._halves, other._halves
        low = _total(_times(head, other_tail), _times(tail, other.value))
        return type(self)(head * other_head, low)

    def _divide(self, other: Self) -> Self:
        # The remainder corrects the quotient, so a GPU's approximate division is good enough.
        inverse = compiler.divide(1, other.value)
        quotient = _half_head(self.value * inverse)
        head, tail = other._halves
        rest = _total(self.high - quotient * head, _total(self.low, _times(-quotient, tail)))
        return type(self)(quotient, rest * inverse, short=True)

    def _coerce(self, other: Self | float | Fraction) -> Self:
        return other if isinstance(other, Number) else self.constant(other, self.high.dtype)

    def __neg__(self) -> Self:
        return type(self)(-self.high, None if self.low is None else -self.low, self.short)


class LongPair(Pair):
    """A pair with nearly twice the precision of one float, and no fused multiply-add.

    As in Dekker's product, the high parts are cut into halves whose products are all exact.
    """

    @classmethod
    def constant(cls, value: float | Fraction, dtype: np.dtype) -> Self:
        return cls(*FusedPair.constant(value, dtype).parts)

    @functools.cached_property
    def _halves(self) -> tuple[Floats, Floats]:
        head = _half_head(self.high)
        return head, self.high - head

    def _multiply(self, other: Self) -> Self:
        (head, tail), (other_head, other_tail) = self._halves, other._halves
        total = type(self)(head * other_head)
        for term in (head * other_tail, tail * other_head):
            total = total.plus_smaller(type(self)(term))
        cross = _times(self.high, other.low), _times(self.low, other.value)
        return total.plus_tail(_total(tail * other_tail, *cross))

    def _divide(self, other: Self) -> Self:
        quotient = type(self)(compiler.divide(self.value, other.value))
        return quotient.plus_tail(compiler.divide((self - other * quotient).value, other.value))


def _is_power_of_two(x: Floats) -> bool:
    return isinstance(x, np.generic) and abs(math.frexp(x.item())[0]) == 0.5


class FusedPair(Pair):
    """A pair whose products find their rounding errors by fused multiply-add."""

    @classmethod
    def constant(cls, value: float | Fraction, dtype: np.dtype) -> Self:
        precision = bits.precision(dtype)
        high, low = constants.pieces(Fraction(value), precision, precision)
        return cls(dtype.type(high), dtype.type(low) if low else None)

    def _with_cross_terms(self, other: Self, error: Floats | None) -> Floats:
        """`error`, and what the product has beyond that of the two high parts."""
        return _total(error, _times(self.high, other.low), _times(self.low, other.value))

    def _multiply(self, other: Self) -> Self:
        if _is_power_of_two(self.high) or _is_power_of_two(other.high):
            return type(self)(self.high * other.high, self._with_cross_terms(other, None))
        high = product(self.high, other.high)
        return type(self)(high, self._with_cross_terms(other, fma(self.high, other.high, -high)))

    def plus_smaller_product(self, a: Self, b: Self) -> Self:
        high = fma(a.high, b.high, self.high)
        error = fma(a.high, b.high, self.high - high)
        return type(self)(high, _total(a._with_cross_terms(b, error), self.low))

    def plus_square(self, a: Self) -> Self:
        # self - high is exact until the square is so large that `self` no longer matters.
        return self.plus_smaller_product(a, a)

    def square_less(self, power: Self) -> Self:
        square = self * self
        return type(self)(square.high - power.high * power.high, square.low)

    def _divide(self, other: Self) -> Self:
        inverse = compiler.divide(1, other.value)
        quotient = product(self.value, inverse)
        rest = _total(fma(-quotient, other.high, self.high), self.low, _times(-quotient, other.low))
        return type(self)(quotient, rest * inverse)

    def sqrt(self) -> Self:
        root = compiler.sqrt(self.value)
        rest = _total(fma(-root, root, self.high), self.low)
        # The correction is tiny, so 1 / 2root need only be rough: negating the exponent is within
        # 1/8, and one step of Newton's method within 1/64. It stays finite at zero.
        info = jnp.finfo(root.dtype)
        mirror = bits.word(root, 2 * (info.maxexp - 1) - 1 << info.nmant)
        guess = bits.from_bits(mirror - bits.to_bits(root), root.dtype)
        return type(self)(root, rest * (guess * fma(-guess, root + root, 2.0)))
