"""Numbers with more precision than a result needs, so that a kernel is written once.

A kernel computes with `Number`s and does not know whether each is one float (`Plain`) or the
unevaluated sum of two (`Pair`). Every operation is right whether or not the compiler fuses a
multiply with an add: a product whose rounding error would matter has factors short enough to make
it exact.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
from fractions import Fraction
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, constants

# An array, or a NumPy scalar of the same dtype for a constant.
Floats = Any


class Number(abc.ABC):
    """An array of real numbers. In arithmetic, a Python number or a Fraction is a constant."""

    @classmethod
    @abc.abstractmethod
    def exactly(cls, x: Array) -> Self:
        """The number that `x` holds."""

    @classmethod
    @abc.abstractmethod
    def constant(cls, value: float | Fraction, dtype: np.dtype) -> Self: ...

    @property
    @abc.abstractmethod
    def value(self) -> Array:
        """This number, rounded to the working dtype."""

    @abc.abstractmethod
    def for_narrowing(self) -> Array:
        """A float32 that rounds to 16 bits or fewer as this number itself would.

        Rounding to nearest twice can land on a tie. Cutting towards zero and setting the last bit
        cannot.
        """

    @abc.abstractmethod
    def plus_smaller(self, other: Self) -> Self:
        """The sum, more cheaply, where `self` is zero or has the larger last place."""

    @abc.abstractmethod
    def plus_tail(self, tail: Array) -> Self:
        """The sum with a term so small that its own rounding error does not matter."""

    @abc.abstractmethod
    def scaled(self, factor: Array | float) -> Self:
        """The product with zero or a signed power of two."""

    @abc.abstractmethod
    def flipped(self, sign: Array) -> Self:
        """Negated where the sign bit `sign` is set."""

    @abc.abstractmethod
    def normalized(self) -> Self:
        """The same number, in a form that scaling can overflow or flush only as a whole."""

    @abc.abstractmethod
    def where(self, condition: Array, otherwise: Self) -> Self:
        """This number where `condition` holds, else the other."""

    @abc.abstractmethod
    def sqrt(self) -> Self: ...

    @abc.abstractmethod
    def _add(self, other: Self) -> Self: ...

    @abc.abstractmethod
    def _multiply(self, other: Self) -> Self: ...

    @abc.abstractmethod
    def _divide(self, other: Self) -> Self: ...

    @abc.abstractmethod
    def _coerce(self, other: Self | float | Fraction) -> Self: ...

    @abc.abstractmethod
    def __neg__(self) -> Self: ...

    def __add__(self, other: Self | float | Fraction) -> Self:
        return self._add(self._coerce(other))

    def __sub__(self, other: Self | float | Fraction) -> Self:
        return self._add(-self._coerce(other))

    def __rsub__(self, other: float | Fraction) -> Self:
        return self._coerce(other)._add(-self)

    def __mul__(self, other: Self | float | Fraction) -> Self:
        return self._multiply(self._coerce(other))

    def __truediv__(self, other: Self) -> Self:
        return self._divide(other)

    def __rtruediv__(self, other: float) -> Self:
        return self._coerce(other)._divide(self)


def _sum(a: Floats, b: Floats) -> Floats:
    """a + b, rounded here: XLA would merge a constant term with the next constant added."""
    return (
        compiler.opaque(a + b) if isinstance(a, np.generic) != isinstance(b, np.generic) else a + b
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Plain(Number):
    """One float."""

    x: Floats

    @classmethod
    def exactly(cls, x: Array) -> Plain:
        return Plain(x)

    @classmethod
    def constant(cls, value: float | Fraction, dtype: np.dtype) -> Plain:
        return Plain(dtype.type(value))

    @property
    def value(self) -> Array:
        return self.x

    def for_narrowing(self) -> Array:
        if self.x.dtype == np.float32:
            return self.x
        last = 2 ** (bits.precision(np.float64) - bits.precision(np.float32))
        odd = bits.to_bits(self.x) & bits.word(self.x, -last) | bits.word(self.x, last)
        return bits.from_bits(odd, np.float64).astype(np.float32)

    def plus_smaller(self, other: Plain) -> Plain:
        return self._add(other)

    def plus_tail(self, tail: Array) -> Plain:
        return Plain(self.x + tail)

    def scaled(self, factor: Array | float) -> Plain:
        return Plain(self.x * factor)

    def flipped(self, sign: Array) -> Plain:
        return Plain(bits.flip(self.x, sign))

    def normalized(self) -> Plain:
        return self

    def where(self, condition: Array, otherwise: Plain) -> Plain:
        return Plain(jnp.where(condition, self.x, otherwise.x))

    def sqrt(self) -> Plain:
        return Plain(compiler.sqrt(self.x))

    def _add(self, other: Plain) -> Plain:
        return Plain(_sum(self.x, other.x))

    def _multiply(self, other: Plain) -> Plain:
        return Plain(self.x * other.x)

    def _divide(self, other: Plain) -> Plain:
        return Plain(compiler.divide(self.x, other.x))

    def _coerce(self, other: Plain | float | Fraction) -> Plain:
        return other if isinstance(other, Plain) else Plain.constant(other, self.x.dtype)

    def __neg__(self) -> Plain:
        return Plain(-self.x)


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
      short: Whether `high` is known to fill half a significand at most.
    """

    high: Floats
    low: Floats | None = None
    short: bool = False

    @classmethod
    def exactly(cls, x: Array) -> Pair:
        return Pair(x)

    @classmethod
    def constant(cls, value: float | Fraction, dtype: np.dtype) -> Pair:
        precision = bits.precision(dtype)
        high, low = constants.pieces(Fraction(value), precision // 2, precision)
        return Pair(dtype.type(high), dtype.type(low) if low else None, short=True)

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

    def for_narrowing(self) -> Array:
        pair = self.normalized()
        if pair.low is None:
            return pair.high
        high, one = bits.to_bits(pair.high), np.uint32(1)
        overshoots = (high ^ bits.to_bits(pair.low)) >> np.uint32(31)
        odd = bits.from_bits(high - overshoots | one, np.float32)
        return jnp.where(abs(pair.low) > 0, odd, pair.high)

    def plus_smaller(self, other: Pair) -> Pair:
        high = _sum(self.high, other.high)
        error = (self.high - high) + other.high
        return Pair(high, _total(error, _total(self.low, other.low)))

    def plus_tail(self, tail: Array) -> Pair:
        return Pair(self.high, _total(self.low, tail), self.short)

    def scaled(self, factor: Array | float) -> Pair:
        return Pair(self.high * factor, _times(self.low, factor), self.short)

    def flipped(self, sign: Array) -> Pair:
        low = None if self.low is None else bits.flip(self.low, sign)
        return Pair(bits.flip(self.high, sign), low, self.short)

    def normalized(self) -> Pair:
        return self if self.low is None else Pair(self.high).plus_smaller(Pair(self.low))

    def where(self, condition: Array, otherwise: Pair) -> Pair:
        high = jnp.where(condition, self.high, otherwise.high)
        short = self.short and otherwise.short
        if self.low is None and otherwise.low is None:
            return Pair(high, None, short)
        lows = (high.dtype.type(0) if low is None else low for low in (self.low, otherwise.low))
        return Pair(high, jnp.where(condition, *lows), short)

    def sqrt(self) -> Pair:
        root = compiler.sqrt(self.value)
        head = _half_head(root)
        rest = _total(self.high - head * head, self.low)
        smallest = jnp.finfo(root.dtype).smallest_normal
        return Pair(head, compiler.divide(rest, bits.at_least(head + root, smallest)), short=True)

    def _add(self, other: Pair) -> Pair:
        high = _sum(self.high, other.high)
        share = high - self.high
        if isinstance(self.high, np.generic):
            share = compiler.opaque(share)
        error = (self.high - (high - share)) + (other.high - share)
        return Pair(high, _total(error, _total(self.low, other.low)))

    def _multiply(self, other: Pair) -> Pair:
        (head, tail), (other_head, other_tail) = self._halves, other._halves
        low = _total(_times(head, other_tail), _times(tail, other.value))
        return Pair(head * other_head, low)

    def _divide(self, other: Pair) -> Pair:
        # The remainder corrects the quotient, so a GPU's approximate division is good enough.
        inverse = compiler.divide(1, other.value)
        quotient = _half_head(self.value * inverse)
        head, tail = other._halves
        rest = _total(self.high - quotient * head, _total(self.low, _times(-quotient, tail)))
        return Pair(quotient, rest * inverse, short=True)

    def _coerce(self, other: Pair | float | Fraction) -> Pair:
        return other if isinstance(other, Pair) else Pair.constant(other, self.high.dtype)

    def __neg__(self) -> Pair:
        return Pair(-self.high, None if self.low is None else -self.low, self.short)
