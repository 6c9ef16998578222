"""The arithmetics in which a kernel can run, and polynomials in each of them."""

import dataclasses
import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import fits
from jax_ascend_ops._arithmetic.fits import Fit
from jax_ascend_ops._arithmetic.numbers import Number, Plain
from jax_ascend_ops._arithmetic.pairs import FusedPair, Pair


@dataclasses.dataclass(frozen=True, eq=False)
class Arithmetic:
    """How precisely a kernel computes.

    Attributes:
      number: One float or a pair.
      dtype: The type of those floats.
      grade: Which fit of each polynomial to use.
      fast: Whether this serves the loose bound, where sines need only a short range.
      tail_share: In pairs, terms below this share of a polynomial are summed as single floats.
      input_bits: The significand bits of the input, at most.
      input_exponent: The input is below 2 to this power.
      anywhere: Whether it is meant for accelerators, so that a CPU should run it as they would.
      fused: Whether formulas may name the fused multiply-add.
      gradual: Whether subnormal results are built as bits, where a CPU would flush them.
      owner: The operator whose own coefficients and patches round every float32 correctly.
    """

    number: type[Number]
    dtype: np.dtype
    grade: str
    fast: bool = False
    tail_share: float = 1 / 6
    input_bits: int = 24
    input_exponent: int = 128
    anywhere: bool = False
    fused: bool = False
    gradual: bool = False
    owner: str = ""

    @property
    def roomy(self) -> bool:
        """Whether it has far more range and precision than the input: float64 for float32."""
        return self.dtype == np.float64 and self.input_bits <= 24

    def with_fma(self) -> "Arithmetic":
        number = FusedPair if self.number is Pair else self.number
        return dataclasses.replace(self, number=number, fused=True)

    def with_bits_to_spare(self) -> "Arithmetic":
        """For a step whose rounding errors a later one would magnify."""
        if self.roomy or self.number is not Plain:
            return self
        return dataclasses.replace(self, number=FusedPair if self.fused else Pair, fast=False)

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
        terms = fits.coefficients(fit, self.grade, self.owner)
        leading = 1 if self.number is Plain else self._leading_terms(fit, terms)
        result = self.constant(terms[leading - 1]).plus_tail(
            z.value * _horner(terms[leading:], z.value)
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
        terms = fits.coefficients(fit, self.grade, self.owner)
        if (self.fast or self.owner) and terms[0] == 1:
            # With no bits to spare, adding r last saves the rounding of P.
            return r.plus_tail(r.value * z.value * _horner(terms[1:], z.value))
        return r * self.polynomial(fit, z)

    def _leading_terms(self, fit: Fit, terms: Sequence[Fraction]) -> int:
        def needed_at(z: float) -> int:
            sizes = [term * z**i for i, term in enumerate(terms)]
            least = min(abs(sizes[0]), abs(sum(sizes)))
            return max(i + 1 for i, size in enumerate(sizes) if abs(size) > self.tail_share * least)

        return max(map(needed_at, fit.extremes))


def _rest_over_term(fit: Fit, terms: Sequence[Fraction]) -> tuple[float, float]:
    """The range of a polynomial less its constant term, over that term."""
    z = np.linspace(min(0, *fit.extremes), max(fit.extremes))
    ratios = np.polynomial.polynomial.polyval(z, [float(term / terms[0]) for term in terms]) - 1
    return float(ratios.min()), float(ratios.max())


def _horner(terms: Sequence[Fraction], z: Array) -> Array:
    steps: list[Any] = [float(term) for term in terms]
    if z.dtype == np.float64 and len(steps) >= 8:
        # So long a chain waits on itself. Taking terms in twos halves it, for one more multiply.
        twos = [z * odd + even for even, odd in zip(steps[::2], steps[1::2], strict=False)]
        steps, z = twos + steps[2 * len(twos) :], z * z
    return functools.reduce(lambda result, step: result * z + step, reversed(steps))


_F32, _F64 = np.dtype(np.float32), np.dtype(np.float64)

# For float32 results.
SINGLE = Arithmetic(Plain, _F32, "single", fast=True)
# The same, for formulas that keep their bound with an accelerator's approximate division.
SINGLE_ANYWHERE = dataclasses.replace(SINGLE, anywhere=True)
SINGLE_PAIR = Arithmetic(Pair, _F32, "single_pair", anywhere=True)
ROUGH_DOUBLE = Arithmetic(Plain, _F64, "single", fast=True)
DOUBLE = Arithmetic(Plain, _F64, "double")
# For correctly rounded ones. Dispatch gives it its owner.
ROUNDING_DOUBLE = dataclasses.replace(DOUBLE, gradual=True)
# For correctly rounded results of 16 bits or fewer.
HALF_PAIR = Arithmetic(Pair, _F32, "half", tail_share=1 / 128, anywhere=True)
HALF_DOUBLE = Arithmetic(Plain, _F64, "half")
GRADUAL_HALF_DOUBLE = dataclasses.replace(HALF_DOUBLE, gradual=True)
# The same, for two operands: among so many more inputs, some come far nearer to a tie.
FINE_DOUBLE = Arithmetic(Plain, _F64, "double_pair")
# For float64 results.
BARE_DOUBLE = Arithmetic(Plain, _F64, "double_pair", True, input_bits=53, input_exponent=1024)
DOUBLE_PAIR = Arithmetic(Pair, _F64, "double_pair", input_bits=53, input_exponent=1024)

# The shortcuts of a formula that keeps 3.5 ULP in its result's own type, on any device.
WITHOUT_SPARE_BITS = (SINGLE, SINGLE_ANYWHERE, BARE_DOUBLE)
# For an operator whose correctly rounded kernel costs a CPU at most 3% more than any other.
ROUNDED_BY_DEFAULT = {DOUBLE: ROUNDING_DOUBLE}
