"""The one table of operators, domains and error bounds.

Dispatch, tiling, the sweeps, the tests, the benchmarks and the docs all read it.
"""

import dataclasses
import math
from typing import Literal, get_args

import numpy as np
import numpy.typing as npt

Mode = Literal["high_precision", "portable", "high_performance"]
MODES: tuple[Mode, ...] = get_args(Mode)
DEFAULT_MODE: Mode = "high_precision"

FAST_TRIG_LIMIT = 1e7
_UNIT = (-1.0, 1.0)


@dataclasses.dataclass(frozen=True)
class Operator:
    """A one-argument operator.

    Attributes:
      name: Its name in the package.
      family: Exact operators take no mode and keep integers; the others round.
      symmetry: Which of f(-x) = -f(x) and f(-x) = f(x) holds, bit for bit.
      domain: The closed interval outside which the result is NaN.
      fast_limit: The largest |x| at which "high_performance" keeps its bound.
      takes_complex: Whether complex input is accepted.
      parts: For an operator with several results, the operator that each one equals.
    """

    name: str
    family: Literal["trigonometric", "hyperbolic", "exact"]
    symmetry: Literal["odd", "even"] | None
    domain: tuple[float, float] = (-math.inf, math.inf)
    fast_limit: float = math.inf
    takes_complex: bool = False
    parts: tuple[str, ...] = ()

    def limit(self, mode: Mode) -> float:
        """The largest |x| that the bound of `mode` covers."""
        return self.fast_limit if mode == "high_performance" else math.inf


OPERATORS = {
    operator.name: operator
    for operator in (
        Operator("cos", "trigonometric", "even", fast_limit=FAST_TRIG_LIMIT, takes_complex=True),
        Operator("sin", "trigonometric", "odd", fast_limit=FAST_TRIG_LIMIT, takes_complex=True),
        Operator(
            "sincos",
            "trigonometric",
            None,
            fast_limit=FAST_TRIG_LIMIT,
            takes_complex=True,
            parts=("sin", "cos"),
        ),
        Operator("tan", "trigonometric", "odd", fast_limit=FAST_TRIG_LIMIT),
        Operator("cospi", "trigonometric", "even"),
        Operator("sinpi", "trigonometric", "odd"),
        Operator("acos", "trigonometric", None, domain=_UNIT),
        Operator("asin", "trigonometric", "odd", domain=_UNIT),
        Operator("atan", "trigonometric", "odd"),
        Operator("cosh", "hyperbolic", "even", takes_complex=True),
        Operator("sinh", "hyperbolic", "odd", takes_complex=True),
        Operator("tanh", "hyperbolic", "odd"),
        Operator("acosh", "hyperbolic", None, domain=(1.0, math.inf)),
        Operator("asinh", "hyperbolic", "odd"),
        Operator("atanh", "hyperbolic", "odd", domain=_UNIT),
        Operator("square", "exact", "even", takes_complex=True),
        Operator("trunc", "exact", "odd"),
    )
}


def operator_named(name: str) -> Operator:
    """The table's row for `name`, or a ValueError that lists the choices."""
    if not isinstance(name, str) or name not in OPERATORS:
        raise ValueError(f"unknown operator {name!r}; choose from {', '.join(OPERATORS)}")
    return OPERATORS[name]


def check_mode(mode: object) -> None:
    """Raises a ValueError that lists the choices unless `mode` is one of them."""
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"unknown mode {mode!r}; choose from {', '.join(map(repr, MODES))}")


def bound(name: str, mode: Mode, dtype: npt.DTypeLike, platform: str = "cpu") -> float:
    """The largest error allowed, in ULP of `dtype`; 0.5 means correctly rounded.

    For a complex dtype the bound applies to each component.
    """
    dtype = np.dtype(dtype)
    fast = mode == "high_performance"
    if dtype.kind == "c":
        return 16.0 if fast else 4.0
    if operator_named(name).family == "exact":
        return 0.5
    if dtype.itemsize <= 2:
        return 1.0 if fast else 0.5
    if fast:
        return 3.5
    through_float64 = dtype.itemsize == 4 and mode == "high_precision" and platform == "cpu"
    return 0.51 if through_float64 else 1.0


def derivative_bound(mode: Mode) -> float:
    """The largest error allowed in a first derivative, in ULP."""
    return 16.0 if mode == "high_performance" else 4.0
