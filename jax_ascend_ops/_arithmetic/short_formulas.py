"""Short formulas in plain float32, for results of 16 bits.

Each takes its coefficients and an argument, which is |x| for a symmetric function. The coefficients
are fitted by `tools/generate_narrow.py`, so that every input rounds correctly. That fit
differentiates a formula, so it must not read the bits of anything that a coefficient goes into.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, constants, exponential, logarithm

Coefficients = Sequence[Any]  # Lowest power first.

_LOG2_E = float(1 / constants.LN2)


def _horner(c: Coefficients, z: Array) -> Array:
    return functools.reduce(lambda total, term: total * z + term, reversed(c))


def _power_of_two_below(c: Coefficients, t: Array, offset: int = 0) -> Array:
    """2^(t + offset), for t + offset from -127 to 128.

    With k rounded down, 2^k overflows just where the result does, and is zero where that would be
    subnormal.
    """
    k = jnp.floor(t)
    scale = bits.power_of_two(k.astype(np.int32).astype(np.uint32), np.float32, offset)
    return _horner(c, t - k) * scale


def bfloat16_exp(c: Coefficients, x: Array) -> Array:
    return _power_of_two_below(c, bits.within(x * _LOG2_E, -127.0, 128.0))


def bfloat16_exp2(c: Coefficients, x: Array) -> Array:
    return _power_of_two_below(c, bits.within(x, -127.0, 128.0))


def bfloat16_cosh(c: Coefficients, a: Array) -> Array:
    half = _power_of_two_below(c, bits.at_most(a * _LOG2_E, 129.0), -1)
    return half + 0.25 / half


def _exp(c: Coefficients, x: Array) -> Array:
    """e^x, for |x| below 80."""
    k, power = exponential.nearest_power(x * _LOG2_E)
    high, low = constants.pieces(constants.LN2, 16, 24)
    return _horner([1.0, *c], x - k * high - k * low) * power


def float16_exp(c: Coefficients, x: Array) -> Array:
    return _exp(c, bits.within(x, -18.0, 12.0))


def float16_exp2(c: Coefficients, x: Array) -> Array:
    x = bits.within(x, -26.0, 17.0)
    k, power = exponential.nearest_power(x)
    return _horner([1.0, *c], x - k) * power


def float16_cosh(c: Coefficients, a: Array) -> Array:
    rising = _exp(c, bits.at_most(a, 12.0))
    return 0.5 * rising + 0.5 / rising


def float16_sinh(c: Coefficients, a: Array) -> Array:
    """Below 1 the two exponentials would cancel, so the last three terms are a series in a²."""
    rising, z = _exp(c[:-3], bits.at_most(a, 12.0)), a * a
    return jnp.where(a < 1, a * z * _horner(c[-3:], z) + a, 0.5 * rising - 0.5 / rising)


def _signed_sinpi(c: Coefficients, r: Array, k: Array) -> Array:
    """sin π(k + r), where a zero is +0. Only the last bit of the word `k` counts."""
    r = bits.flip(r, bits.odd_as_sign(k))
    return jnp.where(r == 0, np.float32(0), r * _horner(c, r * r))


def float16_sinpi(c: Coefficients, a: Array) -> Array:
    k, k_bits = bits.nearest_integer(a)
    return _signed_sinpi(c, a - k, k_bits)


def float16_cospi(c: Coefficients, a: Array) -> Array:
    k, k_bits = bits.nearest_integer(a)
    return _signed_sinpi(c, 0.5 - abs(a - k), k_bits)


def log(c: Coefficients, x: Array, subnormal: bool) -> Array:
    """k · ln 2 + ln(1 + f). A subnormal float16 is a normal float32, but a bfloat16 is not."""
    f, whole = logarithm.quick_split(x, subnormal)
    return logarithm.quick_edges(whole + f * _horner([1.0, *c], f), x)


def odd_polynomial(c: Coefficients, a: Array, limit: float, slope: float) -> Array:
    """a · P(a²), where P(0) is `slope`, for a function that is constant from `limit` on."""
    a = bits.at_most(a, limit)
    return a * _horner([slope, *c], a * a)


def odd_rational(c: Coefficients, a: Array, limit: float, slope: float | None) -> Array:
    """a · P(a²) / Q(a²), for a function that is constant from `limit` on.

    Q has at least as many free terms as P. P(0) is `slope`, or else free.
    """
    a = bits.at_most(a, limit)
    c = [slope, *c] if slope else c
    z, middle = a * a, (len(c) + 1) // 2
    return a * _horner(c[:middle], z) / _horner([1.0, *c[middle:]], z)


def atan(c: Coefficients, a: Array) -> Array:
    """Beyond 1, π/2 less the arc tangent of the reciprocal."""
    beyond = a > 1
    t = jnp.where(beyond, 1 / a, a)
    z = t * t
    y = t * z * _horner(c, z) + t
    return jnp.where(beyond, float(constants.PI / 2) - y, y)


def float16_asin(c: Coefficients, a: Array) -> Array:
    """Beyond 1/2, π/2 - 2 · asin √((1 - a) / 2)."""
    beyond = a > 0.5
    z = jnp.where(beyond, 0.5 - 0.5 * a, a * a)
    t = jnp.where(beyond, compiler.sqrt(z), a)
    y = t * z * _horner(c, z) + t
    return jnp.where(beyond, float(constants.PI / 2) - 2 * y, y)
