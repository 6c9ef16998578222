"""The table of arithmetics, and the terms in which a function states its exceptions to it.

A function's `exceptions` are read before `TABLE`. Each takes a `Case` to another arithmetic, or to
a `Method` that names another formula too. A function that declares none runs its precise kernel in
"high_performance" as well.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_ascend_ops._arithmetic import precisions
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core.modes import DEFAULT_MODE, ROUNDED, Mode, Platform
from jax_ascend_ops._core.narrow import ShortFormula


class Case(NamedTuple):
    """Some of the calls of a function. A field that is None stands for every value.

    Attributes:
      columns: The types of the result, from `column`.
      fused: Whether the formula can call the fused multiply-add explicitly.
    """

    modes: Collection[Mode] | None
    platform: Platform | None
    columns: Collection[str]
    fused: bool | None = None

    def covers(self, mode: Mode, platform: Platform, dtype: np.dtype, fused: bool) -> bool:
        return (
            (self.modes is None or mode in self.modes)
            and self.platform in (None, platform)
            and column(dtype) in self.columns
            and self.fused in (None, fused)
        )


class Method(NamedTuple):
    """An arithmetic, and a formula to run in it in place of the function's usual one.

    Attributes:
      edges: If given, what mends this formula's result in place of the function's `edges`.
    """

    arithmetic: Arithmetic
    formula: Callable[..., Any] | None = None
    edges: Callable[..., Any] | None = None


class CorrectRounding(NamedTuple):
    """An operator's promise to round every float32 correctly.

    Attributes:
      terms: For each polynomial that the formula reads, the number of terms to fit. One fewer
        would cost more in patches than it saves.
      formula: What to run in place of the usual formula, if that loses a bit that matters.
      anchors: Arguments at which the fit must stay accurate too. They are needed where a stretch
        of a polynomial's range has so few floats that none of them lies near a tie.
    """

    terms: Mapping[str, int]
    formula: Callable[..., Any] | None = None
    anchors: Sequence[float] = ()


# A call uses the method of the first case that covers it.
Methods = Mapping[Case, Arithmetic | Method | ShortFormula]


def column(dtype: np.dtype) -> str:
    """A real type's own name, or "8 bits" for any float of 8 bits or fewer."""
    return dtype.name if dtype.itemsize > 1 else "8 bits"


NARROW = ("8 bits", "float16", "bfloat16")
_FLOAT32, _FLOAT64 = ("float32",), ("float64",)
_FAST: tuple[Mode, ...] = ("high_performance",)
_PORTABLE: tuple[Mode, ...] = ("portable",)
NOT_PORTABLE = (DEFAULT_MODE, *_FAST)

# Any formula may run in these, and does unless its function has an exception. On a CPU or a GPU,
# a function of one narrow operand runs in the first of them just once, to fill a table of results.
TABLE: Methods = {
    # A subnormal float16 is a normal float32.
    Case((ROUNDED,), None, ("float16",)): precisions.NARROW_IN_F64,
    Case((ROUNDED,), None, NARROW): precisions.GRADUAL_NARROW_IN_F64,
    Case((ROUNDED,), None, _FLOAT32): precisions.ROUNDED_F32_IN_F64,
    Case(NOT_PORTABLE, "cpu", NARROW): precisions.NARROW_IN_F64,
    Case(NOT_PORTABLE, "cpu", _FLOAT32): precisions.F32_IN_F64,
    Case(None, None, NARROW): precisions.NARROW_IN_PAIRS,
    Case(None, None, _FLOAT32): precisions.F32_IN_PAIRS,
    Case(None, None, _FLOAT64): precisions.F64_IN_PAIRS,
}

# The cases for which functions have exceptions.
BFLOAT16, FLOAT16 = Case(None, None, ("bfloat16",)), Case(None, None, ("float16",))
# For a short formula that some CPUs run far more slowly than they gather from a table.
GPU_BFLOAT16, GPU_FLOAT16 = (case._replace(platform="accelerator") for case in (BFLOAT16, FLOAT16))
FAST_CPU = Case(_FAST, "cpu", _FLOAT32)
FAST_CPU_NARROW = Case(_FAST, "cpu", NARROW)
FAST_CPU_WITH_FMA = FAST_CPU._replace(fused=True)
FAST_ACCELERATOR = FAST_CPU._replace(platform="accelerator")
FAST_FLOAT64 = Case(_FAST, None, _FLOAT64)
CPU_FLOAT32 = Case(NOT_PORTABLE, "cpu", _FLOAT32)
CPU_NARROW = Case(NOT_PORTABLE, "cpu", NARROW)

# For a formula that keeps 3.5 ULP in its result's own type, if division is correctly rounded.
FAST_WITH_EXACT_DIVISION: dict[Case, Any] = {
    FAST_CPU: precisions.FAST_F32,
    FAST_FLOAT64: precisions.FAST_F64,
}
# For a formula that keeps 3.5 ULP on any device, even where division is approximate.
FAST_EVERYWHERE = FAST_WITH_EXACT_DIVISION | {FAST_ACCELERATOR: precisions.FAST_F32_ANY_DEVICE}
# For a slope whose formula is quicker than a table. A slope need not be correctly rounded.
NARROW_SLOPE_IN_FLOAT32: dict[Case, Any] = {
    Case(None, None, ("float16", "bfloat16")): precisions.FAST_F32
}
# For an operator whose correctly rounded kernel costs a CPU at most 3% more than any other.
ROUNDED_BY_DEFAULT: dict[Case, Any] = {CPU_FLOAT32: precisions.ROUNDED_F32_IN_F64}


def fast_float32(
    formula: Callable[..., Any],
    edges: Callable[..., Any] | None = None,
    arithmetic: Arithmetic = precisions.FAST_F32,
) -> dict[Case, Any]:
    """The exception for a formula that is made for just 3.5 ULP of a float32, on a CPU."""
    return {FAST_CPU: Method(arithmetic, formula, edges)}


def fused_pairs(formula: Callable[..., Any]) -> dict[Case, Any]:
    """The exception for a formula that is made for a GPU's float32, which "portable" runs too."""
    portable = Case(_PORTABLE, None, _FLOAT32, fused=True)
    cases = portable, portable._replace(modes=NOT_PORTABLE, platform="accelerator")
    return dict.fromkeys(cases, Method(precisions.F32_IN_PAIRS, formula))
