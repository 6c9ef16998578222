"""Quick float64 values of each operator, for arguments of up to 24 significant bits.

They share no code or constant with the kernels. Where a function creeps up to a power of two, as
tanh does to 1, its screen stays on the true side, because the size of an ULP changes there.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._testing.pi import PI

Screen = Callable[[Array], Array]

RELATIVE_ERROR = 2.0**-47  # At least 32 float64 ULP; the largest seen is under 4.

_TINY = 2.0**-27  # Below this, x² is lost beside 1.
_BELOW_ONE = 1 - 2.0**-53
_SINPI_TAYLOR = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


@functools.cache
def _half_turn_table() -> np.ndarray:
    """For each exponent, 1/π less the bits that only add whole turns, in three pieces.

    The first two have 29 bits, so their products with an argument are exact.
    """
    rows = []
    for exponent in range(128):
        modulus = Fraction(2) ** min(24 - exponent, 0)
        rest = (1 / PI) % modulus
        first = rest - rest % (modulus / 2**29)
        last = rest % (modulus / 2**58)
        rows.append([float(first), float(rest - first - last), float(last)])
    return np.array(rows).T


def _half_turns(x: Array) -> tuple[Array, Array, Array]:
    """Three terms whose sum is x/π, modulo 2."""
    exponent = (lax.bitcast_convert_type(x, jnp.int64) >> 52).astype(jnp.int32) & 0x7FF
    row = jnp.clip(exponent - 1023, 0, 127)
    a, b, c = (x * jnp.take(piece, row, mode="clip") for piece in _half_turn_table())
    return a, b, c


def _wave(phase: float, leading: Array, *rest: Array) -> Array:
    """sin(π·(phase + leading + Σ rest)), with the terms added so that nothing cancels."""
    whole = jnp.rint(sum(rest, leading) + phase)
    r = sum(rest, leading - (whole - phase))
    square, series = r * r, _SINPI_TAYLOR[-1]
    for coefficient in reversed(_SINPI_TAYLOR[:-1]):
        series = series * square + coefficient  # type: ignore[assignment]
    return jnp.where(jnp.floor(whole / 2) == whole / 2, r, -r) * series


def _under(y: Array, limit: Array | float) -> Array:
    return jnp.clip(y, -limit * _BELOW_ONE, limit * _BELOW_ONE)


def _odd(positive: Screen) -> Screen:
    def screen(x: Array) -> Array:
        y = positive(jnp.abs(x))
        return jnp.where(x == 0, x, jnp.where(x < 0, -y, y))

    return screen


def _sin(x: Array) -> Array:
    return _under(_wave(0.0, *_half_turns(x)), jnp.minimum(x, 1.0))


def _cos(x: Array) -> Array:
    return jnp.where(x == 0, 1.0, _under(_wave(0.5, *_half_turns(x)), 1.0))


def _tan(x: Array) -> Array:
    terms = _half_turns(x)
    return jnp.where(x < _TINY, x, _wave(0.0, *terms) / _wave(0.5, *terms))


def _wave_of_half_turns(phase: float, x: Array) -> Array:
    x = x - 2 * jnp.floor(x / 2)
    y = _wave(phase, x)
    peak = (x == 0.5 - phase) | (x == 1.5 - phase)
    return jnp.where(y == 0, 0.0, jnp.where(peak, jnp.sign(y), _under(y, 1.0)))


def _sinh(x: Array) -> Array:
    square, series = x * x, 1.0
    for k in range(7, 0, -1):
        series = 1 + series * square / (2 * k * (2 * k + 1))  # type: ignore[assignment]
    grown = _exp(x)
    return jnp.where(x < 0.5, x * series, (grown - 1 / grown) / 2)


def _exp(x: Array) -> Array:
    """exp, held finite from well beyond the point where float32 overflows."""
    return jnp.exp(jnp.where(jnp.isinf(x), x, jnp.minimum(x, 700.0)))


def _cosh(x: Array) -> Array:
    grown = _exp(jnp.abs(x))
    return jnp.maximum((grown + 1 / grown) / 2, 1.0)


def _tanh(x: Array) -> Array:
    held = jnp.minimum(x, 40.0)
    return jnp.where(x == jnp.inf, 1.0, _under(_sinh(held) / _cosh(held), jnp.minimum(x, 1.0)))


def _log1p(x: Array) -> Array:
    """log(1 + x), corrected for the rounding of the sum; XLA's own loses several bits."""
    total = jnp.abs(1 + x)  # The abs keeps XLA from simplifying (1 + x) - 1.
    return jnp.where(x == jnp.inf, x, jnp.log(total) + (x - (total - 1)) / total)


def _asinh(x: Array) -> Array:
    y = _log1p(x + x * x / (1 + jnp.sqrt(1 + x * x)))
    return jnp.where(x == jnp.inf, x, _under(y, x))


def _acosh(x: Array) -> Array:
    return jnp.where(x >= 1, _log1p((x - 1) + jnp.sqrt((x - 1) * (x + 1))), jnp.nan)


def _atanh(x: Array) -> Array:
    return jnp.where(x <= 1, jnp.maximum(_log1p(2 * x / (1 - x)) / 2, x), jnp.nan)


def _asin(x: Array) -> Array:
    return jnp.maximum(jnp.arctan(x / jnp.sqrt((1 - x) * (1 + x))), x)


SCREENS: dict[str, Screen] = {
    name: jax.jit(screen)
    for name, screen in {
        "cos": _cos,
        "sin": _odd(_sin),
        "tan": _odd(_tan),
        "cospi": lambda x: _wave_of_half_turns(0.5, jnp.abs(x)),
        "sinpi": _odd(lambda x: _wave_of_half_turns(0.0, x)),
        "acos": lambda x: 2 * jnp.arctan(jnp.sqrt((1 - x) / (1 + x))),
        "asin": _odd(_asin),
        "atan": _odd(lambda x: _under(jnp.arctan(x), x)),
        "cosh": _cosh,
        "sinh": _odd(_sinh),
        "tanh": _odd(_tanh),
        "acosh": _acosh,
        "asinh": _odd(_asinh),
        "atanh": _odd(_atanh),
        "square": jnp.square,
        "trunc": jnp.trunc,
    }.items()
}


class Shortcut(NamedTuple):
    """A cheaper screen for `low` <= |x| < `high`, where the function is featureless.

    There, if both ends of a binade round to one value, or each to itself, so does all between.
    """

    low: float
    high: float
    screen: Screen


def _below(high: float, screen: Screen) -> Shortcut:
    return Shortcut(0.0, high, jax.jit(screen))


def _above(low: float, screen: Screen) -> Shortcut:
    return Shortcut(low, math.inf, jax.jit(screen))


def _nan(x: Array) -> Array:
    return jnp.full_like(x, jnp.nan)


_JUST_OVER_X = _below(_TINY, lambda x: x)
_JUST_UNDER_X = _below(_TINY, lambda x: x * _BELOW_ONE)
_JUST_UNDER_ONE = _below(_TINY / 4, lambda x: jnp.where(x == 0, 1.0, jnp.full_like(x, _BELOW_ONE)))
_OUTSIDE_UNIT = _above(2.0, _nan)

SHORTCUTS: dict[str, tuple[Shortcut, ...]] = {
    "cos": (_JUST_UNDER_ONE,),
    "sin": (_JUST_UNDER_X,),
    "tan": (_JUST_OVER_X,),
    "cospi": (_JUST_UNDER_ONE, _above(2.0**24, jnp.ones_like)),
    "sinpi": (
        _below(_TINY / 4, lambda x: math.pi * x),
        _above(2.0**23, lambda x: jnp.copysign(0.0, x)),
    ),
    "acos": (_below(_TINY, lambda x: math.pi / 2 - x), _OUTSIDE_UNIT),
    "asin": (_JUST_OVER_X, _OUTSIDE_UNIT),
    "atan": (_JUST_UNDER_X, _above(2.0**18, lambda x: jnp.copysign(math.pi / 2, x) - 1 / x)),
    "cosh": (_below(_TINY, jnp.ones_like), _above(128.0, lambda x: jnp.full_like(x, jnp.inf))),
    "sinh": (_JUST_OVER_X, _above(128.0, lambda x: jnp.copysign(jnp.inf, x))),
    "tanh": (_JUST_UNDER_X, _above(32.0, lambda x: jnp.copysign(_BELOW_ONE, x))),
    "acosh": (_below(1.0, _nan), _above(1 / _TINY, lambda x: jnp.log(2 * x))),
    "asinh": (_JUST_UNDER_X, _above(1 / _TINY, _odd(lambda x: jnp.log(2 * x)))),
    "atanh": (_JUST_OVER_X, _OUTSIDE_UNIT),
}
