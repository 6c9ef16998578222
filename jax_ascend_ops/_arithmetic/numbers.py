"""Numbers with more precision than a result needs, so that a kernel is written once.

A kernel computes with `Number`s and does not know whether each is one float (`Plain`) or the
unevaluated sum of two (`pairs.Pair`). Every operation is right whether or not the compiler fuses a
multiply with an add: a product whose rounding error would matter has factors short enough to make
it exact, or calls the fused operation explicitly.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler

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

    @property
    @abc.abstractmethod
    def parts(self) -> tuple[Array, Array | None]:
        """The leading float, and the rest if there is any."""

    @abc.abstractmethod
    def for_narrowing(self, ties: bool = False) -> Array:
        """A float32 that rounds to 16 bits or fewer as this number itself would.

        Rounding to nearest twice can land on a tie. Cutting towards zero and setting the last bit
        cannot. With `ties`, a number within its own error of a float32 is taken to be that float.
        """

    @abc.abstractmethod
    def plus_smaller(self, other: Self) -> Self:
        """The sum, more cheaply, where `self` is zero or has the larger last place."""

    def plus_smaller_product(self, a: Self, b: Self) -> Self:
        """self + a·b, where that lies between half of `self` and twice it."""
        return self.plus_smaller(a * b)

    def plus_square(self, a: Self) -> Self:
        """self + a², where `self` is positive and a multiple of the sum's last place."""
        return a * a + self

    def square_less(self, power: Self) -> Self:
        """self² - power², where `power` is a power of two, and no larger than `self`."""
        return self.plus_smaller(-power) * self.plus_smaller(power)

    @abc.abstractmethod
    def plus_tail(self, tail: Array | float) -> Self:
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


def rounded_sum(a: Floats, b: Floats) -> Floats:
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

    @property
    def parts(self) -> tuple[Array, None]:
        return self.x, None

    def for_narrowing(self, ties: bool = False) -> Array:
        if self.x.dtype == np.float32:
            return self.x
        last = 2 ** (bits.precision(np.float64) - bits.precision(np.float32))
        word, noise = bits.to_bits(self.x), 2**9
        word = word + bits.word(word, noise) if ties else word
        cut = word & bits.word(word, -last)
        odd = cut | bits.word(word, last)
        odd = jnp.where(word - cut < bits.word(word, 2 * noise), cut, odd) if ties else odd
        return bits.from_bits(odd, np.float64).astype(np.float32)

    def plus_smaller(self, other: Plain) -> Plain:
        return self._add(other)

    def plus_tail(self, tail: Array | float) -> Plain:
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
        return Plain(rounded_sum(self.x, other.x))

    def _multiply(self, other: Plain) -> Plain:
        return Plain(self.x * other.x)

    def _divide(self, other: Plain) -> Plain:
        return Plain(compiler.divide(self.x, other.x))

    def _coerce(self, other: Plain | float | Fraction) -> Plain:
        return other if isinstance(other, Plain) else Plain.constant(other, self.x.dtype)

    def __neg__(self) -> Plain:
        return Plain(-self.x)


@dataclasses.dataclass(frozen=True)
class Scaled:
    """A result as a mantissa and powers of two, which are applied after it is rounded.

    So the result overflows or underflows as a whole, and never its low part alone.
    """

    mantissa: Number
    factors: Sequence[Array | float]

    @property
    def value(self) -> Array:
        return functools.reduce(operator.mul, self.factors, self.mantissa.value)

    def for_narrowing(self, ties: bool = False) -> Array:
        if self.mantissa.value.dtype == np.float64:
            return Plain(self.value).for_narrowing(ties)
        return functools.reduce(operator.mul, self.factors, self.mantissa.for_narrowing(ties))


@dataclasses.dataclass(frozen=True)
class Summed:
    """A float64 result as a multiple of 2^-24 and a tail below 1, to be rounded once to float32.

    The tail is cut short and its last bit set. So the sum is exact, and lies on the same side of
    every tie as the uncut one, where a sum rounded to float64 might land on the tie.
    """

    head: Array
    tail: Array

    @property
    def value(self) -> Array:
        word, last = bits.to_bits(self.tail), 2**23
        odd = word & bits.word(word, -last) | bits.word(word, last)
        return self.head + bits.from_bits(odd, np.float64)

    def scaled(self, factor: float) -> Summed:
        return Summed(self.head * factor, self.tail * factor)
