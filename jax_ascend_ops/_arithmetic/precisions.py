"""The arithmetics in which a kernel can run, and polynomials in each of them."""

import dataclasses
import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import fits as declared
from jax_ascend_ops._arithmetic.fits import Fit, Rational
from jax_ascend_ops._arithmetic.numbers import Number, Plain
from jax_ascend_ops._arithmetic.pairs import FusedPair, LongPair, Pair


@dataclasses.dataclass(frozen=True)
class Working:
    """The numbers that a formula computes with.

    Attributes:
      number: One float, or a double-word pair.
      dtype: The type of those floats.
      fused: Whether formulas may call the fused multiply-add explicitly.
      like_accelerator: Whether a CPU contracts its products just as an accelerator does, so that
        a sweep on a CPU stands for both.
    """

    number: type[Number]
    dtype: np.dtype
    fused: bool = False
    like_accelerator: bool = False


@dataclasses.dataclass(frozen=True)
class Reduction:
    """The arguments that range reduction must cope with.

    Attributes:
      short: Whether angles stay within the reach of Cody and Waite's method.
      input_bits: The significand bits of an argument, at most.
      input_exponent: An argument is below 2 to this power.
    """

    short: bool = False
    input_bits: int = 24
    input_exponent: int = 128


@dataclasses.dataclass(frozen=True)
class Fits:
    """Which coefficients the polynomials have, and how their terms are added.

    Attributes:
      grade: The accuracy of the shared minimax fits, unless `operator` is given.
      operator: The operator whose own coefficients and patches round every float32 correctly.
      tail_share: In pairs, terms below this share of a polynomial are summed as single floats.
      leading_term_last: Whether r · P(r²) is computed as r + r³ · Q(r²), which rounds once less.
      estrin: Whether long float64 polynomials are summed as trees. That shortens the chain of
        dependent steps, which is what limits a long kernel on a CPU.
    """

    grade: str
    operator: str = ""
    tail_share: float = 1 / 6
    leading_term_last: bool = False
    estrin: bool = False


@dataclasses.dataclass(frozen=True)
class FinalRounding:
    """How a formula's number becomes the result.

    Attributes:
      gradual: Whether subnormal results are built as bits, where a CPU would flush them.
      to_odd: Whether a narrow result is rounded to odd on its way, which reads a pair's low part.
    """

    gradual: bool = False
    to_odd: bool = False


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """How a kernel computes: its numbers, its polynomials, its reduction and its final rounding."""

    working: Working
    fits: Fits
    reduction: Reduction = Reduction()
    rounding: FinalRounding = FinalRounding()

    @property
    def number(self) -> type[Number]:
        return self.working.number

    @property
    def dtype(self) -> np.dtype:
        return self.working.dtype

    @property
    def fused(self) -> bool:
        return self.working.fused

    @property
    def widened(self) -> bool:
        """Whether it has far more range and precision than the argument: float64 for float32."""
        return self.dtype == np.float64 and self.reduction.input_bits <= 24

    @property
    def double_word(self) -> bool:
        return self.number is not Plain

    @property
    def has_spare_bits(self) -> bool:
        """Whether its rounding errors are far below the last place of a result."""
        return self.widened or self.double_word

    def changed(self, part: str, **fields: Any) -> "Arithmetic":
        """A copy in which these fields of one part are replaced."""
        replaced = dataclasses.replace(getattr(self, part), **fields)
        return dataclasses.replace(self, **{part: replaced})

    def with_fma(self) -> "Arithmetic":
        return self.changed("working", number=FusedPair if self.double_word else Plain, fused=True)

    def with_spare_bits(self) -> "Arithmetic":
        """This arithmetic or one in pairs, for a step whose errors a later one would magnify."""
        if self.has_spare_bits:
            return self
        paired = self.changed("working", number=FusedPair if self.fused else Pair)
        return paired.changed("fits", leading_term_last=False)

    def extended(self) -> "Arithmetic":
        """This arithmetic with a dozen more bits, for a result far smaller than its terms."""
        grade = "double_extended" if self.fits.grade == "double_pair" else "single_extended"
        longer = self.with_tail_share(2.0**-12).with_estrin().changed("fits", grade=grade)
        too_short = self.number is Pair and self.dtype == np.float32
        return longer.changed("working", number=LongPair) if too_short else longer

    def with_estrin(self) -> "Arithmetic":
        return self.changed("fits", estrin=True)

    def with_tail_share(self, share: float) -> "Arithmetic":
        """A copy that sums in pairs at least the terms above this share of a polynomial."""
        return self.changed("fits", tail_share=min(self.fits.tail_share, share))

    def widen(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def exactly(self, x: Array) -> Number:
        return self.number.exactly(self.widen(x))

    def constant(self, value: float | Fraction) -> Number:
        return self.number.constant(value, self.dtype)

    def either(self, condition: Array, then: float, otherwise: float) -> Array:
        return jnp.where(condition, self.dtype.type(then), self.dtype.type(otherwise))

    def polynomial(self, fit: Fit, z: Number) -> Number:
        """P(z), where z is a reduced argument or its square, as the fit was declared."""
        terms = declared.coefficients(fit, self.fits.grade, self.fits.operator)
        leading = 1 if self.number is Plain else self._leading_terms(fit, terms)
        result = self.constant(terms[leading - 1]).plus_tail(
            z.value * _horner(terms[leading:], z.value, self.fits.estrin)
        )
        for i in reversed(range(leading - 1)):
            term = self.constant(terms[i])
            low, high = _rest_over_term(fit, terms[i:])
            if low >= -0.5 and high <= 1:
                result = term.plus_smaller_product(z, result)
            else:
                result = (
                    term.plus_smaller(z * result) if -1 <= low <= high <= 1 else term + z * result
                )
        return result

    def odd_polynomial(self, fit: Fit, r: Number, z: Number | None = None) -> Number:
        """r · P(z), where z = r²."""
        z = r * r if z is None else z
        terms = declared.coefficients(fit, self.fits.grade, self.fits.operator)
        if self.fits.leading_term_last and terms[0] == 1:
            return r.plus_tail(r.value * z.value * _horner(terms[1:], z.value))
        return r * self.polynomial(fit, z)

    def rational(self, fit: Rational, x: Array) -> Number:
        """P(x) / Q(x), summed in single floats."""
        upper = self.exactly(_horner(fit.coefficients("numerator"), x))
        if fit.terms[1] == 1:
            return upper
        return upper / self.exactly(_horner(fit.coefficients("denominator"), x))

    def _leading_terms(self, fit: Fit, terms: Sequence[Fraction]) -> int:
        def needed_at(z: float) -> int:
            sizes = [term * z**i for i, term in enumerate(terms)]
            least = min(abs(sizes[0]), abs(sum(sizes)))
            return max(
                i + 1 for i, size in enumerate(sizes) if abs(size) > self.fits.tail_share * least
            )

        return max(map(needed_at, fit.extremes))


def _rest_over_term(fit: Fit, terms: Sequence[Fraction]) -> tuple[float, float]:
    """The range of (P(z) - c) / c, where c is the constant term of the polynomial P."""
    z = np.linspace(min(0, *fit.extremes), max(fit.extremes))
    ratios = np.polynomial.polynomial.polyval(z, [float(term / terms[0]) for term in terms]) - 1
    return float(ratios.min()), float(ratios.max())


def _horner(terms: Sequence[Fraction], z: Array, estrin: bool = False) -> Array:
    steps: list[Any] = [float(term) for term in terms]
    while z.dtype == np.float64 and len(steps) >= (6 if estrin else 8):
        # In so long a chain, each step waits for the one before. Taking the terms in twos halves
        # the chain, at the cost of one more multiplication.
        twos = [z * odd + even for even, odd in zip(steps[::2], steps[1::2], strict=False)]
        steps, z = twos + steps[2 * len(twos) :], z * z
        if not estrin:
            break
    return functools.reduce(lambda result, step: result * z + step, reversed(steps))


_F32, _F64 = np.dtype(np.float32), np.dtype(np.float64)

_FLOAT32, _FLOAT64 = Working(Plain, _F32), Working(Plain, _F64)
_FLOAT32_PAIRS = Working(Pair, _F32, like_accelerator=True)
_SHORT, _OF_FLOAT64 = Reduction(short=True), Reduction(input_bits=53, input_exponent=1024)
_SHORT_FITS = Fits("single", leading_term_last=True)

# Each arithmetic is named for its result's type and then, if that differs, for its working type.
# For float32 results within 3.5 ULP. The second is for a formula that keeps that bound even with
# an accelerator's approximate division.
FAST_F32 = Arithmetic(_FLOAT32, _SHORT_FITS, _SHORT)
FAST_F32_ANY_DEVICE = FAST_F32.changed("working", like_accelerator=True)
FAST_F32_IN_F64 = Arithmetic(_FLOAT64, _SHORT_FITS, _SHORT)
# For float32 results within 1 ULP, within 0.51, and correctly rounded.
F32_IN_PAIRS = Arithmetic(_FLOAT32_PAIRS, Fits("single_pair"))
F32_IN_F64 = Arithmetic(_FLOAT64, Fits("double"))
ROUNDED_F32_IN_F64 = Arithmetic(  # Dispatch adds the operator whose coefficients it reads.
    _FLOAT64, Fits("double", leading_term_last=True), rounding=FinalRounding(gradual=True)
)
# For correctly rounded results of 16 bits or fewer.
NARROW_IN_PAIRS = Arithmetic(
    _FLOAT32_PAIRS, Fits("half", tail_share=1 / 128), rounding=FinalRounding(to_odd=True)
)
NARROW_IN_F64 = Arithmetic(_FLOAT64, Fits("half"), rounding=FinalRounding(to_odd=True))
GRADUAL_NARROW_IN_F64 = NARROW_IN_F64.changed("rounding", gradual=True)
# For narrow results of two operands. Among so many more inputs, some come far nearer to a tie.
TWO_NARROW_IN_F64 = Arithmetic(_FLOAT64, Fits("double_pair"))
# For float64 results within 3.5 ULP, and within 1.
FAST_F64 = Arithmetic(
    _FLOAT64,
    Fits("double_pair", leading_term_last=True),
    dataclasses.replace(_OF_FLOAT64, short=True),
)
F64_IN_PAIRS = Arithmetic(Working(Pair, _F64), Fits("double_pair"), _OF_FLOAT64)
