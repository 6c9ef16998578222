"""Correctly rounded matrix products.

A product of two floats is exact in float64, so a float64 matrix product is off by at most
K · 2^-53 · ‖row‖ · ‖column‖, in any order. Where both ends of that interval round alike, that is
the answer. The few other elements are summed exactly one by one, or if they are many, all are.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._programs.reproducible import limbs, steps

_SMALL = 2**14  # A product with so few multiplications is not worth a test.
_CHUNK_TERMS, _LARGEST_CHUNK = 2**17, 512
_MOST_REPAIRS = 1 / 64  # Beyond this share, a product for each two limbs is quicker.
_GROUP = 64  # Doubtful elements are counted in groups, as a cumulative sum of all would be slow.


class _Operand:
    """One side of a product. `places` says where the axes that it keeps stand in the result."""

    def __init__(self, x: Array, summed: Sequence[int], batch: Sequence[int], start: int) -> None:
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        self.places = [*range(len(batch)), *range(start, start + len(free))]
        self._x, self._kept, self._summed = x, [*batch, *free], summed

    def norms(self, shape: Sequence[int]) -> Array:
        squares = jnp.sum(steps.wide(self._x) ** 2, self._summed)
        order = [*map(sorted(self._kept).index, self._kept)]
        return lax.broadcast_in_dim(lax.sqrt(squares).transpose(order), shape, self.places)

    def at(self, indices: Sequence[Array]) -> Array:
        """The rows behind these elements of the result."""
        rows = self._x.transpose([*self._kept, *self._summed])
        if not self.places:
            return rows.reshape(1, -1)
        rows = rows.at[tuple(indices[i] for i in self.places)].get(mode="promise_in_bounds")
        return rows.reshape(len(rows), -1)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def dot(a: Array, b: Array, dimensions: Any, dtype: Any, on_one_cpu: bool) -> Array:
    """For operands that have no subnormals."""

    def multiply(a: Array, b: Array) -> Array:
        return lax.dot_general(steps.wide(a), steps.wide(b), dimensions)

    def finished(x: Array) -> Array:
        return steps.rounded_sum(x, dtype)

    (summed_a, summed_b), (batch_a, batch_b) = dimensions
    rough, length = multiply(a, b), math.prod(a.shape[axis] for axis in summed_a)
    if length <= 1 or not rough.size:
        return finished(rough)
    left = _Operand(a, summed_a, batch_a, len(batch_a))
    right = _Operand(b, summed_b, batch_b, len(left.places))

    def exactly(elements: Array) -> Array:
        indices = jnp.unravel_index(elements, rough.shape) if rough.ndim else ()
        products = steps.wide(left.at(indices)) * steps.wide(right.at(indices))
        precision = sum(jnp.finfo(x.dtype).nmant + 1 for x in (a, b))
        return finished(
            limbs.linear(functools.partial(limbs.along, [1]), [products], length, precision)
        )

    if rough.size == 1 or rough.size * length <= _SMALL:
        return exactly(jnp.arange(rough.size)).reshape(rough.shape)

    # The margin covers the roundings of the norms, and those of the interval's ends.
    reach = left.norms(rough.shape) * right.norms(rough.shape) * ((length + 4) * 1.001 * 2.0**-53)
    reach = jnp.where(jnp.isfinite(rough), reach, 0)
    lower = finished(rough - reach)
    doubtful = (lower != finished(rough + reach)) & jnp.isfinite(rough)
    groups = jnp.pad(doubtful.ravel(), (0, -rough.size % _GROUP)).reshape(-1, _GROUP)
    counts = groups.sum(1, dtype=np.int32).cumsum()
    chunk = max(1, min(_CHUNK_TERMS // length, _LARGEST_CHUNK, rough.size // _GROUP))

    def repair(i: Array, flat: Array) -> Array:
        ranks = jnp.minimum(i * chunk + jnp.arange(1, chunk + 1), counts[-1])
        group = jnp.searchsorted(counts, ranks)
        later = (counts[group] - ranks)[:, None]  # How many more its group has after each one.
        from_the_end = lax.cumsum(groups[group].astype(np.int32), 1, reverse=True)
        elements = group.astype(np.int64) * _GROUP + (from_the_end > later).sum(1) - 1
        return flat.at[elements].set(exactly(elements))

    def one_by_one() -> Array:
        return lax.fori_loop(0, -(-counts[-1] // chunk), repair, lower.ravel()).reshape(rough.shape)

    def all_at_once() -> Array:
        return jnp.where(doubtful, finished(limbs.bilinear(multiply, a, b, length)), lower)

    route = (counts[-1] > 0).astype(np.int32) + (counts[-1] > _MOST_REPAIRS * rough.size)
    return lax.switch(route, [lambda: lower, one_by_one, all_at_once])
