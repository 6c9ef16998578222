"""References for the circular and hyperbolic functions and their inverses, square and trunc."""

import functools
import math
from typing import Any

import numpy as np

from jax_ascend_ops._testing.references import bulk_sines
from jax_ascend_ops._testing.references.bulk_sines import BELOW_ONE
from jax_ascend_ops._testing.references.catalog.facts import (
    LAST_FINITE_COSH,
    NAN_BELOW_ZERO,
    TINY,
    FunctionFacts,
    above,
    below,
    constant,
    over,
    signed,
    under,
)


def _sinpi(x: Any, phase: float = 0.0) -> Any:
    """sin π(x + phase) for x ≥ 0, folded exactly into a quarter turn."""
    x = x - 2 * np.floor(x / 2)
    whole = np.rint(x + phase)
    r = (x - (whole - phase)) * np.where(whole == 1, -1, 1)
    peak = (x == 0.5 - phase) | (x == 1.5 - phase)
    return np.where(peak, np.sign(r), under(np.sin(np.pi * r), 1)) + 0.0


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


_JUST_OVER_X = below(TINY, lambda x: x)
_JUST_UNDER_X = below(TINY, lambda x: x * BELOW_ONE)
_JUST_UNDER_ONE = below(TINY / 4, lambda x: np.where(x == 0, 1.0, BELOW_ONE))
_OUTSIDE_UNIT = above(2.0, constant(np.nan))

_Hyperbolic = functools.partial(FunctionFacts, reach=LAST_FINITE_COSH)

FUNCTION_FACTS: dict[str, FunctionFacts] = {
    "cos": FunctionFacts(
        lambda m, x: m.cos(x),
        lambda x: np.where(x == 0, 1.0, under(np.cos(x), 1)),
        (_JUST_UNDER_ONE,),
        bulk=functools.partial(bulk_sines.shifted_sin, 0.5),
        periodic=True,
    ),
    "sin": FunctionFacts(
        lambda m, x: m.sin(x),
        lambda x: under(np.sin(x), np.minimum(np.abs(x), 1)),
        (_JUST_UNDER_X,),
        bulk=functools.partial(bulk_sines.shifted_sin, 0.0),
        periodic=True,
    ),
    "tan": FunctionFacts(
        lambda m, x: m.tan(x),
        lambda x: np.where(np.abs(x) < TINY, x, np.tan(x)),
        (_JUST_OVER_X,),
        periodic=True,
        bulk=lambda x: bulk_sines.shifted_sin(0.0, x) / bulk_sines.shifted_sin(0.5, x),
        bare=np.tan,
    ),
    "cospi": FunctionFacts(
        _precise_cospi,
        lambda x: _sinpi(np.abs(x), 0.5),
        (_JUST_UNDER_ONE, above(2.0**24, constant(1))),
        bulk=functools.partial(bulk_sines.shifted_sinpi, 0.5),
    ),
    "sinpi": FunctionFacts(
        _precise_sinpi,
        lambda x: _sinpi(np.abs(x)) * np.copysign(1, x),
        (below(TINY / 4, lambda x: np.pi * x), above(2.0**23, signed(0))),
        bulk=functools.partial(bulk_sines.shifted_sinpi, 0.0),
    ),
    "acos": FunctionFacts(
        lambda m, x: m.acos(x), np.arccos, (below(TINY, lambda x: np.pi / 2 - x), _OUTSIDE_UNIT)
    ),
    "asin": FunctionFacts(
        lambda m, x: m.asin(x),
        lambda x: over(np.arcsin(x), x),
        (_JUST_OVER_X, _OUTSIDE_UNIT),
        bare=np.arcsin,
    ),
    "atan": FunctionFacts(
        lambda m, x: m.atan(x),
        lambda x: under(np.arctan(x), x),
        (_JUST_UNDER_X, above(2.0**18, lambda x: np.copysign(np.pi / 2, x) - 1 / x)),
        bare=np.arctan,
    ),
    "cosh": _Hyperbolic(
        lambda m, x: m.cosh(x),
        lambda x: over(np.cosh(x), 1),
        (below(TINY, constant(1)), above(128.0, constant(np.inf))),
        bare=np.cosh,
    ),
    "sinh": _Hyperbolic(
        lambda m, x: m.sinh(x),
        lambda x: over(np.sinh(x), x),
        (_JUST_OVER_X, above(128.0, signed(np.inf))),
        bare=np.sinh,
    ),
    "tanh": _Hyperbolic(
        lambda m, x: m.tanh(x),
        lambda x: np.where(np.isinf(x), np.sign(x), under(np.tanh(x), np.minimum(np.abs(x), 1))),
        (_JUST_UNDER_X, above(32.0, signed(BELOW_ONE))),
        bare=np.tanh,
    ),
    "acosh": _Hyperbolic(
        lambda m, x: m.acosh(x),
        np.arccosh,
        (NAN_BELOW_ZERO, below(1.0, constant(np.nan)), above(1 / TINY, lambda x: np.log(2 * x))),
    ),
    "asinh": _Hyperbolic(
        lambda m, x: m.asinh(x),
        lambda x: under(np.arcsinh(x), x),
        (_JUST_UNDER_X,),
        bare=np.arcsinh,
    ),
    "atanh": _Hyperbolic(
        lambda m, x: m.atanh(x),
        lambda x: over(np.arctanh(x), x),
        (_JUST_OVER_X, _OUTSIDE_UNIT),
        bare=np.arctanh,
    ),
    "square": FunctionFacts(lambda m, x: m.square(x), np.square),
    "trunc": FunctionFacts(lambda m, x: m.rint_trunc(x), np.trunc),
}
