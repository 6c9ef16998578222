"""ψ⁽ᵐ⁾(x) = (-1)^(m+1) · m! · ζ(m + 1, x), with Hurwitz's ζ by Euler and Maclaurin, in float64."""

import functools
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._programs.reproducible.steps import wide

_ORDER_BITS = 7  # A higher order gives NaN. JAX's own overflows in float32 from 35 on.
_DIRECT_TERMS, _CORRECTIONS = 16, 4


@functools.cache
def _bernoulli(n: int) -> Fraction:
    """Bₙ / n!, which is the coefficient of tⁿ in t / (eᵗ - 1)."""
    earlier = (_bernoulli(k) / math.factorial(n + 1 - k) for k in range(n))
    return -sum(earlier, Fraction()) if n else Fraction(1)


def _zeta(order: Array, x: Array) -> Array:
    """ζ(order + 1, x) for x ≥ 0."""

    def term(x: Array) -> Array:
        total = power = 1 / x
        for bit in range(_ORDER_BITS):
            total, power = jnp.where(order >> bit & 1, total * power, total), power * power
        return total

    y, m = x + _DIRECT_TERMS, wide(order)
    rising, series = (m + 1) / y, y / m + 0.5
    for j in range(2, 2 * _CORRECTIONS + 1, 2):
        series += float(_bernoulli(j)) * rising
        rising *= (m + j) * (m + j + 1) / (y * y)
    tail = jnp.where(x == np.inf, 0, series * term(y))
    return lax.fori_loop(0, _DIRECT_TERMS, lambda k, total: total + term(x + k), tail)


def polygamma(m: Array, x: Array) -> Array:
    """Below zero, the terms on each side of the origin are sums that start between 0 and 1."""
    m, x = jnp.broadcast_arrays(m.astype(np.float32), x)
    order = jnp.clip(m, 0, 2**_ORDER_BITS - 1).astype(np.int32)
    z, odd = wide(x), order % 2 == 1
    starts = jnp.where(z < 0, z - lax.floor(z), z), lax.ceil(z) - z, 1 - jnp.minimum(z, 0)
    right, left, beyond = _zeta(order, jnp.stack(starts))
    mirrored = jnp.where(odd, (right + left) - beyond, (right - left) + beyond)
    factorials = np.array([float(math.factorial(n)) for n in range(2**_ORDER_BITS)])
    size = jnp.asarray(factorials)[order] * jnp.where(z < 0, mirrored, right)
    pole = (z <= 0) & (z == lax.floor(z))
    y = jnp.where(odd, size, jnp.where(pole, np.nan, -size))
    return jnp.where(m == 0, wide(lax.digamma(x)), jnp.where(m == order, y, np.nan))
