"""Sines of float32 arguments in float64, for whole sweeps: NumPy's take 70 ns for a huge angle."""

import functools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic.compiler import WIDE_VECTORS
from jax_ascend_ops._testing import extras

BELOW_ONE = 1 - 2.0**-53
_PI_BITS = 1400  # The largest float64 uses up 1024, and its continued fraction about 120 more.
_TAYLOR = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


@functools.cache
def pi() -> Fraction:
    """π from MPFR, which is independent of the constants that the kernels use."""
    value = extras.require("gmpy2", "the precise reference").const_pi(_PI_BITS)
    return Fraction(*map(int, value.as_integer_ratio()))


@functools.cache
def _half_turn_table() -> np.ndarray:
    """For each exponent, 1/π less the bits that only add whole turns, in three pieces.

    The first two have 29 bits, so their products with an argument are exact.
    """
    rows = []
    for exponent in range(128):
        modulus = Fraction(2) ** min(24 - exponent, 0)
        rest = (1 / pi()) % modulus
        first = rest - rest % (modulus / 2**29)
        last = rest % (modulus / 2**58)
        rows.append([float(first), float(rest - first - last), float(last)])
    return np.array(rows).T


@functools.partial(jax.jit, static_argnums=0, compiler_options=WIDE_VECTORS)
def shifted_sin(phase: float, x: Array) -> Array:
    """sin(x + π·phase), strictly inside (-1, 1), for |x| ≥ 1."""
    exponent = (lax.bitcast_convert_type(x, jnp.int64) >> 52).astype(jnp.int32) & 0x7FF
    row = jnp.clip(exponent - 1023, 0, 127)
    leading, *rest = (x * jnp.take(piece, row, mode="clip") for piece in _half_turn_table())
    whole = jnp.rint(sum(rest, leading) + phase)
    r = sum(rest, leading - (whole - phase))
    return _sine(whole, r)


@functools.partial(jax.jit, static_argnums=0)
def shifted_sinpi(phase: float, x: Array) -> Array:
    """sin π(x + phase), strictly inside (-1, 1), for x ≥ 1."""
    x = x - 2 * jnp.floor(x / 2)
    whole = jnp.rint(x + phase)
    r = x - (whole - phase)
    return jnp.where(r == 0, 0.0, _sine(whole, r))


def _sine(whole: Array, r: Array) -> Array:
    series = functools.reduce(lambda total, term: total * (r * r) + term, _TAYLOR[::-1], r * 0)
    y = jnp.where(jnp.floor(whole / 2) == whole / 2, r, -r) * series
    return jnp.clip(y, -BELOW_ONE, BELOW_ONE)
