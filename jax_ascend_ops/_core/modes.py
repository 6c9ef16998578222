"""Modes, platforms and widths, and the error that each combination allows."""

import dataclasses
from collections.abc import Collection
from typing import Literal, get_args

import numpy as np
import numpy.typing as npt

Mode = Literal["high_precision", "portable", "high_performance", "correctly_rounded"]
MODES: tuple[Mode, ...] = get_args(Mode)
DEFAULT_MODE: Mode = "high_precision"
ROUNDED: Mode = "correctly_rounded"
# The modes that serve every operator, dtype and platform.
GENERAL_MODES = tuple(mode for mode in MODES if mode != ROUNDED)

Platform = Literal["cpu", "accelerator"]
Width = Literal["narrow", "float32", "float64", "complex"]  # Narrow is 16 bits or fewer.


def check_mode(mode: object) -> None:
    """Raises a ValueError that lists the choices unless `mode` is one of them."""
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"unknown mode {mode!r}; choose from {', '.join(map(repr, MODES))}")


def width(dtype: npt.DTypeLike) -> Width:
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return "complex"
    return "narrow" if dtype.itemsize <= 2 else "float32" if dtype.itemsize == 4 else "float64"


def serves(mode: Mode, dtype: npt.DTypeLike) -> bool:
    """Correct rounding is proven by trying every input, so it is for 32 bits or fewer."""
    return mode != ROUNDED or width(dtype) in ("narrow", "float32")


def refusal(case: str) -> ValueError:
    return ValueError(
        f"mode {ROUNDED!r} is not available for {case}; "
        f"choose from {', '.join(map(repr, GENERAL_MODES))}"
    )


@dataclasses.dataclass(frozen=True)
class Bound:
    """The largest error allowed where every given condition holds. 0.5 ULP is correct rounding."""

    error: float
    widths: Collection[Width] | None = None
    mode: Mode | None = None
    on_cpu: bool = False

    def applies(self, mode: Mode, dtype: npt.DTypeLike, platform: str) -> bool:
        return (
            (self.widths is None or width(dtype) in self.widths)
            and self.mode in (None, mode)
            and (platform == "cpu" or not self.on_cpu)
        )


# The first bound that applies is used, and an operator's own bounds are tried before these. Each
# component of a complex number is bounded separately.
BOUNDS = (
    Bound(0.5, mode=ROUNDED),
    Bound(16.0, ["complex"], "high_performance"),
    Bound(4.0, ["complex"]),
    Bound(1.0, ["narrow"], "high_performance"),
    Bound(0.5, ["narrow"]),
    Bound(3.5, mode="high_performance"),
    Bound(0.51, ["float32"], "high_precision", on_cpu=True),
    Bound(1.0),
)
# Among the 2^32 combinations of two 16-bit operands, some have a result so near a tie that
# arithmetic in float32 pairs cannot tell on which side it lies.
NARROW_PAIRS = (
    Bound(1.0, ["narrow"], "high_performance"),
    Bound(0.5, ["narrow"], "high_precision", on_cpu=True),
    Bound(0.501, ["narrow"]),
)
# For the functions of statistics that are sums of several logarithms, or exponentials of such sums.
STATISTICAL = (
    Bound(3.5, ["float64"]),
    Bound(1.0, ["float32"], "high_precision", on_cpu=True),
    Bound(2.0, ["float32"], "high_precision"),
    Bound(2.0, ["float32"], "portable"),
)
CANCELLATION_FLOOR = 2.0**-10
CORRECTLY_ROUNDED = (Bound(0.5, ["narrow", "float32", "float64"]),)


def derivative_bound(mode: Mode) -> float:
    """The largest error allowed in a first derivative, in ULP."""
    return 16.0 if mode == "high_performance" else 4.0
