"""Quick float64 values of each operator, for arguments of up to 24 significant bits.

They share no code or constant with the kernels. Where a function creeps up to a power of two, as
tanh does to 1, its screen stays on the true side, because the size of an ULP changes there.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._testing.pi import PI

Screen = Callable[[Array], Array]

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
    return jnp.where(x < 2.0**-27, x, _wave(0.0, *terms) / _wave(0.5, *terms))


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


def _other_side(x: Array) -> Array:
    return jnp.sqrt((1 - x) * (1 + x))


SCREENS: dict[str, Screen] = {
    name: jax.jit(screen)
    for name, screen in {
        "cos": _cos,
        "sin": _odd(_sin),
        "tan": _odd(_tan),
        "cospi": lambda x: _wave_of_half_turns(0.5, jnp.abs(x)),
        "sinpi": _odd(lambda x: _wave_of_half_turns(0.0, x)),
        "acos": lambda x: jnp.arctan2(_other_side(x), x),
        "asin": _odd(lambda x: jnp.maximum(jnp.arctan2(x, _other_side(x)), x)),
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
