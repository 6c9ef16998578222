"""What an independent reference consists of."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jax_ascend_ops._testing.references.bulk_sines import BELOW_ONE

Screen = Callable[..., Any]

RELATIVE_ERROR = 2.0**-47  # Of a screen: at least 32 float64 ULP. The largest seen is under 4.
LAST_FINITE_COSH = 710.4758600739439

TINY = 2.0**-27  # Below this, x² is lost beside 1.


class Shortcut(NamedTuple):
    """A cheaper screen for `low` <= |x| < `high`, where the function is linear.

    There it is constant or proportional to x through each binade, to well within an ULP, or at
    least if the binade's two ends say so.

    Attributes:
      screen: None for the usual one.
      negative: Whether it holds only for x < 0.
      decisive: Whether the screen lies on the true side of every tie.
    """

    low: float
    high: float
    screen: Screen | None = None
    negative: bool = False
    decisive: bool = False


@dataclasses.dataclass(frozen=True)
class FunctionFacts:
    """How to evaluate a mathematical function independently, and where it is hard to compute.

    Attributes:
      precise: Takes a gmpy2 context, and then a float or an mpfr for each operand.
      screen: Quick values of a NumPy array of float64, each of up to 24 significant bits. Where a
        function creeps up to a power of two, as tanh does to 1, its screen stays on the true
        side, because the size of an ULP changes there.
      shortcuts: Where a sweep has little to do.
      bulk: A faster screen for JAX arrays with x ≥ 1, which sweeps of whole binades use.
      bare: The screen without its care for the true side, which is many times slower than the
        function. It serves a run of inputs at whose two ends it makes no difference.
      reach: How far the moderate magnitudes of a float64 sample go.
      periodic: Whether the numbers nearest a multiple of π/2 are its hard cases.
      screen_error: A bound on the relative error of `screen`.
      doubtful: From the screen's values and its operands, where it cannot keep that bound.
      landmarks: Magnitudes near which it overflows, underflows or saturates in float64.
      hard_pairs: For two operands: from a generator, a count and a `finfo`, arrays of hard cases.
      slope_zero: Where the slope vanishes by cancellation, and the size of its terms there.
    """

    precise: Callable[..., Any]
    screen: Screen | None = None
    shortcuts: tuple[Shortcut, ...] = ()
    bulk: Screen | None = None
    bare: Screen | None = None
    reach: float = 1e7
    periodic: bool = False
    screen_error: float = RELATIVE_ERROR
    doubtful: Screen | None = None
    landmarks: tuple[float, ...] = ()
    hard_pairs: Callable[..., Any] | None = None
    slope_zero: tuple[float, float] | None = None


def under(y: Any, limit: Any) -> Any:
    """`y`, strictly inside ±limit unless that is zero."""
    return np.copysign(np.minimum(np.abs(y), np.abs(limit) * BELOW_ONE), y)


def over(y: Any, x: Any) -> Any:
    return np.copysign(np.maximum(np.abs(y), np.abs(x)), y)


def below(high: float, screen: Screen | None = None) -> Shortcut:
    return Shortcut(0.0, high, screen)


def above(low: float, screen: Screen | None = None) -> Shortcut:
    return Shortcut(low, math.inf, screen)


def constant(value: float) -> Screen:
    return lambda x: np.full_like(x, value)


def signed(value: float) -> Screen:
    return lambda x: np.copysign(value, x)


NAN_BELOW_ZERO = Shortcut(0.0, math.inf, constant(np.nan), negative=True)
