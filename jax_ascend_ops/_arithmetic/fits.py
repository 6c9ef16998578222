"""Polynomials, declared beside the formulas that use them and fitted by `make tables`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, Literal

from jax_ascend_ops._arithmetic import rounding_tables, tables

PRECISE = ("single_pair", "half", "double", "double_pair")
PAIRS = ("single_pair", "half", "double_pair")
EXTENDED = ("single_extended", "double_extended")
EVERY_GRADE = ("single", *PRECISE, *EXTENDED)
FAST = ("single", "double_pair")
# Slack for kernels in which speed matters most. It leaves a float64 polynomial just the bits that a
# float32 result needs to be within 0.51 ULP.
SHORTEST_DOUBLE_FIT = {"double": 7.5}

Expression = str | Callable[[Any, Any], Any]

DECLARED: dict[str, "Fit"] = {}
RATIONALS: dict[str, "Rational"] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A polynomial, fitted for relative error with the fewest terms that reach each grade.

    Attributes:
      name: Its key in the generated tables.
      function: What it approximates, as a Sollya expression in x. One that Sollya lacks is a
        Python function of the module `mpmath` and x.
      reach: The largest |x|.
      start: The smallest x, for a polynomial in x. Without one it is a polynomial in x².
      constant_term: Held exactly, unless None.
      grades: The accuracies at which it is needed, other than for correct rounding.
      slack: How many bits less accurate than its grade the polynomial may be. A negative number
        asks for more bits. `slack_by_grade` gives the slack for particular grades.
    """

    name: str
    function: Expression
    reach: float
    start: float | None = None
    constant_term: str | None = "1"
    grades: tuple[str, ...] = ("single", *PRECISE)
    slack: float = 0
    slack_by_grade: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.name in RATIONALS or DECLARED.setdefault(self.name, self) is not self:
            raise ValueError(f"two fits are named {self.name}")

    @property
    def extremes(self) -> tuple[float, ...]:
        """The values of the polynomial's variable that lie furthest from zero."""
        return (self.reach**2,) if self.start is None else (self.start, self.reach)


@dataclasses.dataclass(frozen=True, eq=False)
class Rational:
    """A quotient of two polynomials in x of given lengths, fitted for the least weighted error.

    Attributes:
      name: Its key in the generated tables.
      function: What it approximates, given as for a `Fit`.
      weight: What an error in it is multiplied by in the result, given in the same way.
      span: The smallest and the largest x.
      terms: Of the numerator, and of the denominator, whose constant term is 1.
      dtype: The type that holds its coefficients.
    """

    name: str
    function: Expression
    weight: Expression
    span: tuple[float, float]
    terms: tuple[int, int]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if self.name in DECLARED or RATIONALS.setdefault(self.name, self) is not self:
            raise ValueError(f"two fits are named {self.name}")

    def coefficients(self, part: Literal["numerator", "denominator"]) -> list[Fraction]:
        """The generated coefficients, constant term first."""
        return [Fraction(float.fromhex(text)) for text in tables.POLYNOMIALS[self.name, part]]


@functools.cache
def coefficients(fit: Fit, grade: str, operator: str = "") -> tuple[Fraction, ...]:
    """The generated coefficients, constant term first: a grade's, or else an operator's own."""
    table = rounding_tables if operator else tables
    return tuple(
        sum((Fraction(float.fromhex(part)) for part in text.split()), Fraction(0))
        for text in table.POLYNOMIALS[fit.name, operator or grade]
    )
