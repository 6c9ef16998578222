"""Each operator's independent reference, which shares no code or constant with its kernel."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jax_ascend_ops._testing import waves
from jax_ascend_ops._testing.waves import BELOW_ONE

Screen = Callable[[Any], Any]

RELATIVE_ERROR = 2.0**-47  # Of a screen: at least 32 float64 ULP. The largest seen is under 4.
LAST_FINITE_COSH = 710.4758600739439

_TINY = 2.0**-27  # Below this, x² is lost beside 1.


class Shortcut(NamedTuple):
    """A cheaper screen for `low` <= |x| < `high`, where the function is featureless.

    There, if both ends of a binade round to one value, or each to itself, so does all between.
    """

    low: float
    high: float
    screen: Screen


@dataclasses.dataclass(frozen=True)
class Known:
    """What is known of a mathematical function.

    Attributes:
      precise: Takes a gmpy2 context, and then a float or an mpfr for each operand.
      screen: Quick values of a NumPy array of float64, each of up to 24 significant bits. Where a
        function creeps up to a power of two, as tanh does to 1, its screen stays on the true
        side, because the size of an ULP changes there.
      shortcuts: Where a sweep has little to do.
      bulk: A faster screen for JAX arrays with |x| ≥ 1, which sweeps of whole binades use.
      reach: How far the moderate magnitudes of a float64 sample go.
      periodic: Whether the numbers nearest a multiple of π/2 are its hard cases.
    """

    precise: Callable[..., Any]
    screen: Screen | None = None
    shortcuts: tuple[Shortcut, ...] = ()
    bulk: Screen | None = None
    reach: float = 1e7
    periodic: bool = False


def _under(y: Any, limit: Any) -> Any:
    """`y`, strictly inside ±limit unless that is zero."""
    return np.copysign(np.minimum(np.abs(y), np.abs(limit) * BELOW_ONE), y)


def _over(y: Any, x: Any) -> Any:
    return np.copysign(np.maximum(np.abs(y), np.abs(x)), y)


def _sinpi(x: Any, phase: float = 0.0) -> Any:
    """sin π(x + phase) for x ≥ 0, folded exactly into a quarter turn."""
    x = x - 2 * np.floor(x / 2)
    whole = np.rint(x + phase)
    r = (x - (whole - phase)) * np.where(whole == 1, -1, 1)
    peak = (x == 0.5 - phase) | (x == 1.5 - phase)
    return np.where(peak, np.sign(r), _under(np.sin(np.pi * r), 1)) + 0.0


def _precise_sinpi(m: Any, x: Any) -> Any:
    r = m.remainder(x, 2)
    if m.abs(r) > 0.5:
        r = m.sub(math.copysign(1.0, r), r)
    if r == 0:
        return math.copysign(0.0, x)
    return m.mul(r, 2) if m.abs(r) == 0.5 else m.sin(m.mul(m.const_pi(), r))


def _precise_cospi(m: Any, x: Any) -> Any:
    r = m.abs(m.remainder(x, 2))
    return m.cos(m.mul(m.const_pi(), r)) if r < 0.25 else _precise_sinpi(m, m.sub(0.5, r))


def _below(high: float, screen: Screen) -> Shortcut:
    return Shortcut(0.0, high, screen)


def _above(low: float, screen: Screen) -> Shortcut:
    return Shortcut(low, math.inf, screen)


def _constant(value: float) -> Screen:
    return lambda x: np.full_like(x, value)


def _signed(value: float) -> Screen:
    return lambda x: np.copysign(value, x)


_JUST_OVER_X = _below(_TINY, lambda x: x)
_JUST_UNDER_X = _below(_TINY, lambda x: x * BELOW_ONE)
_JUST_UNDER_ONE = _below(_TINY / 4, lambda x: np.where(x == 0, 1.0, BELOW_ONE))
_OUTSIDE_UNIT = _above(2.0, _constant(np.nan))

_Hyperbolic = functools.partial(Known, reach=LAST_FINITE_COSH)

KNOWN: dict[str, Known] = {
    "cos": Known(
        lambda m, x: m.cos(x),
        lambda x: np.where(x == 0, 1.0, _under(np.cos(x), 1)),
        (_JUST_UNDER_ONE,),
        bulk=functools.partial(waves.wave, 0.5),
        periodic=True,
    ),
    "sin": Known(
        lambda m, x: m.sin(x),
        lambda x: _under(np.sin(x), np.minimum(np.abs(x), 1)),
        (_JUST_UNDER_X,),
        bulk=functools.partial(waves.wave, 0.0),
        periodic=True,
    ),
    "tan": Known(
        lambda m, x: m.tan(x),
        lambda x: np.where(np.abs(x) < _TINY, x, np.tan(x)),
        (_JUST_OVER_X,),
        periodic=True,
    ),
    "cospi": Known(
        _precise_cospi,
        lambda x: _sinpi(np.abs(x), 0.5),
        (_JUST_UNDER_ONE, _above(2.0**24, _constant(1))),
    ),
    "sinpi": Known(
        _precise_sinpi,
        lambda x: _sinpi(np.abs(x)) * np.copysign(1, x),
        (_below(_TINY / 4, lambda x: np.pi * x), _above(2.0**23, _signed(0))),
    ),
    "acos": Known(
        lambda m, x: m.acos(x), np.arccos, (_below(_TINY, lambda x: np.pi / 2 - x), _OUTSIDE_UNIT)
    ),
    "asin": Known(
        lambda m, x: m.asin(x), lambda x: _over(np.arcsin(x), x), (_JUST_OVER_X, _OUTSIDE_UNIT)
    ),
    "atan": Known(
        lambda m, x: m.atan(x),
        lambda x: _under(np.arctan(x), x),
        (_JUST_UNDER_X, _above(2.0**18, lambda x: np.copysign(np.pi / 2, x) - 1 / x)),
    ),
    "cosh": _Hyperbolic(
        lambda m, x: m.cosh(x),
        lambda x: _over(np.cosh(x), 1),
        (_below(_TINY, _constant(1)), _above(128.0, _constant(np.inf))),
    ),
    "sinh": _Hyperbolic(
        lambda m, x: m.sinh(x),
        lambda x: _over(np.sinh(x), x),
        (_JUST_OVER_X, _above(128.0, _signed(np.inf))),
    ),
    "tanh": _Hyperbolic(
        lambda m, x: m.tanh(x),
        lambda x: np.where(np.isinf(x), np.sign(x), _under(np.tanh(x), np.minimum(np.abs(x), 1))),
        (_JUST_UNDER_X, _above(32.0, _signed(BELOW_ONE))),
    ),
    "acosh": _Hyperbolic(
        lambda m, x: m.acosh(x),
        np.arccosh,
        (_below(1.0, _constant(np.nan)), _above(1 / _TINY, lambda x: np.log(2 * x))),
    ),
    "asinh": _Hyperbolic(
        lambda m, x: m.asinh(x), lambda x: _under(np.arcsinh(x), x), (_JUST_UNDER_X,)
    ),
    "atanh": _Hyperbolic(
        lambda m, x: m.atanh(x), lambda x: _over(np.arctanh(x), x), (_JUST_OVER_X, _OUTSIDE_UNIT)
    ),
    "square": Known(lambda m, x: m.square(x), np.square),
    "trunc": Known(lambda m, x: m.rint_trunc(x), np.trunc),
}

# For an operator with several results, what each one's function is taken of.
ANGLES: dict[str, Callable[..., Any]] = {
    "sincos": lambda m, x: x,
    "sincos_product": lambda m, a, b: m.mul(a, b),
}
