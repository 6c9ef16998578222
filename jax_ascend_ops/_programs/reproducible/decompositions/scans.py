"""Products and running totals, in an order that does not depend on what follows an element."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._programs.reproducible.steps import wide


def _times(a: Array, b: Array) -> Array:
    """A product of finite factors stays finite, so that a zero among the others still gives 0."""
    y, most = a * b, np.finfo(np.float64).max
    return jnp.where(jnp.isfinite(a) & jnp.isfinite(b), jnp.clip(y, -most, most), y)


def prod(x: Array, *, axes: Sequence[int], **_: Any) -> Array:
    """Neighbours are multiplied in pairs, in float64, until one is left."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape, n = [x.shape[axis] for axis in kept], math.prod(x.shape[axis] for axis in axes)
    x = wide(x).transpose(*kept, *sorted(axes)).reshape(*shape, n)
    while (n := x.shape[-1]) != 1:
        x = jnp.pad(x, [(0, 0)] * len(shape) + [(0, n % 2 if n else 2)], constant_values=1)
        x = lax.optimization_barrier(_times(x[..., ::2], x[..., 1::2]))
    return x[..., 0]


def _doubling(
    combine: Callable[[Array, Array], Array], x: Array, axis: int, reverse: bool
) -> Array:
    """Hillis and Steele's scan: each pass takes in the element that is twice as far back."""
    n = x.shape[axis]
    places = lax.broadcasted_iota(np.int32, x.shape, axis)

    def step(turn: Array, x: Array) -> Array:
        distance = 1 << turn
        start = distance if reverse else n - distance
        earlier = lax.dynamic_slice_in_dim(lax.concatenate([x, x], axis), start, n, axis)
        exists = places + distance < n if reverse else places >= distance
        return jnp.where(exists, combine(earlier, x), x)

    return lax.fori_loop(0, (n - 1).bit_length(), step, x) if n > 1 else x


def cumprod(x: Array, *, axis: int, reverse: bool, **_: Any) -> Array:
    return _doubling(_times, wide(x), axis, reverse)


def cumlogsumexp(x: Array, *, axis: int, reverse: bool, **_: Any) -> Array:
    """The totals are kept in float64, and only what is added to the larger term is in float32."""

    def combine(a: Array, b: Array) -> Array:
        gap = jnp.where(a == b, 0, -abs(a - b)).astype(np.float32)
        return lax.max(a, b) + wide(lax.log1p(lax.exp(gap)))

    return _doubling(combine, wide(x), axis, reverse)
