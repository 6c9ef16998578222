"""The bell curve and the area of its tail, both accurate until they underflow."""

import functools
import math
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, constants, exponential
from jax_ascend_ops._arithmetic.fits import PRECISE, SHORTEST_DOUBLE_FIT, Fit, Rational
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic


def _tail_fit(name: str, pivot: int, limit: float, *grades: str) -> tuple[Fit, int, float]:
    """(a + c) · e^(a²) · erfc a, which is nearly linear in t = (a - c) / (a + c)."""
    a = f"({pivot}*(1+x)/(1-x))"
    function = f"{2 * pivot}/(1-x)*exp({a}^2)*erfc({a})"
    reach = round((limit - pivot) / (limit + pivot) + 1e-4, 4)
    return (
        Fit(name, function, reach, -1.0, None, grades, slack_by_grade=SHORTEST_DOUBLE_FIT),
        pivot,
        limit,
    )


# Beyond the limit, the bell rounds to zero even times a².
_TAILS = {
    np.dtype(np.float32): _tail_fit("erfc", 2, 10.6, "single", "single_pair", "half", "double"),
    np.dtype(np.float64): _tail_fit("erfc_far", 3, 27.6, "double_pair"),
}
_WHOLE_PIVOT = 3


def _whole_tail(m: Any, t: Any) -> Any:
    a = _WHOLE_PIVOT * (1 + t) / (1 - t)
    return (a + _WHOLE_PIVOT) * m.exp(a * a) * m.erfc(a)


# The function of `_tail_fit`, but fitted out to infinity, for use in a logarithm of the tail.
_WHOLE_TAIL = Fit("erfc_whole", _whole_tail, 1.0, -1.0, None, PRECISE, 0, {"double": 11})
_SHORT_LIMIT = 10.1
_SHORT_TAIL = Rational(
    "erfc_rational", "exp(x^2)*erfc(x)", "exp(-x^2)/erfc(x)", (0, _SHORT_LIMIT), (5, 6), "float64"
)


def short_tail(arithmetic: Arithmetic, x: Array, spread: int) -> Array:
    """erfc(|x| / √spread) of a float32, to 23 bits. It works in float64, where x² is exact.

    It stops falling below 2^-151, which is zero as a float32.
    """
    root = math.sqrt(spread)
    a = arithmetic.widen(bits.at_most(abs(x), _SHORT_LIMIT * root))
    a = a if spread == 1 else a * (1 / root)
    mantissa, power = exponential.short_exp2(arithmetic, a * a * (-1 / exponential.LN2))
    return (mantissa * arithmetic.rational(_SHORT_TAIL, a).scaled(power)).value


_ROWS, _SPACING, _DEGREE = 256, 1 / 16, 4


@functools.cache
def _tail_series() -> np.ndarray:
    """The Taylor series of g(a) = e^(a²) · erfc a about each point of a grid, a term to a row.

    The first row has what the constant term loses as a float32. The series follow from
    g′ = 2a · g − 2/√π. Run downwards, that equation forgets its start by a factor e^(-a²).
    """
    table, value = np.zeros((_DEGREE + 2, _ROWS), np.float32), 0.0
    for row in reversed(range(_ROWS)):
        a = row * _SPACING
        terms = [value, 2 * a * value - float(constants.root(4 / constants.PI))]
        for n in range(1, 30):
            terms.append(2 * (a * terms[n] + terms[n - 1]) / (n + 1))
        table[:, row] = value - float(np.float32(value)), *terms[: _DEGREE + 1]
        value = math.fsum(term * (-_SPACING) ** n for n, term in enumerate(terms))
    return table


def tabled_tail_ratio(arithmetic: Arithmetic, a: Array) -> Number:
    """e^(a²) · erfc a for a float32 from 0 to 12, from the series about the nearest point."""
    centre, word = bits.nearest_integer(a, _SPACING)
    index, table = (word & np.uint32(_ROWS - 1)).astype(np.int32), _tail_series().ravel()
    rest, first, *others = (
        compiler.look_up(jnp.asarray(table), index + i * _ROWS) for i in range(_DEGREE + 2)
    )
    offset = a - centre
    tail = functools.reduce(lambda total, term: total * offset + term, [*others[::-1], rest])
    return arithmetic.exactly(first).plus_tail(tail)


class Bell:
    """e^(-x² / spread) as `mantissa` times `power`. The spread is 1 for erf, 2 for statistics."""

    def __init__(self, arithmetic: Arithmetic, x: Array, spread: int) -> None:
        self.arithmetic, self.root = arithmetic, constants.root(Fraction(spread))
        self.fit, self.pivot, limit = _TAILS[x.dtype]
        self.a = bits.at_most(abs(x), limit * float(self.root))
        a = arithmetic.with_spare_bits().exactly(self.a)
        self.mantissa, self.power = exponential.exp(arithmetic, (a * a).scaled(-1 / spread))

    def tail_ratio(self) -> Number:
        """erfc(|x| / √spread), divided by the bell's height and by √spread."""
        return self._ratio(self.fit, self.pivot * self.root, self.a)

    def unlimited_tail_ratio(self, a: Array) -> Number:
        """`tail_ratio` at a = |x|, but valid even where the bell has long since underflowed."""
        return self._ratio(_WHOLE_TAIL, _WHOLE_PIVOT * self.root, a)

    def _ratio(self, fit: Fit, pivot: Fraction, a: Array) -> Number:
        inverse = 1 / (self.arithmetic.exactly(a) + pivot)
        return inverse * self.arithmetic.polynomial(fit, 1 - inverse * (2 * pivot))

    def mirrored(self, ratio: Number, total: float, condition: Array) -> Scaled:
        """The bell times `ratio`, or where `condition` holds, `total` less that."""
        signed = (self.mantissa * ratio).scaled(jnp.where(condition, -self.power.value, 1.0))
        start = self.arithmetic.exactly(self.arithmetic.either(condition, total, 0))
        return self.power.times(start.plus_smaller(signed), unless=condition)
