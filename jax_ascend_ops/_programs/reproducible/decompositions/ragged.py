"""A ragged product as one dense product, of a copy of the ragged operand for each group."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _by_group(x: Array, sizes: Array, axis: int, before: Sequence[int]) -> Array:
    """`x` with a last axis of groups, and zeros outside each. `sizes` may vary along `before`."""
    before = before if sizes.ndim > 1 else ()
    sizes = sizes.transpose(*np.argsort(before), -1)
    shape = *x.shape, sizes.shape[-1]
    ends, sizes = (
        lax.broadcast_in_dim(each, shape, (*sorted(before), x.ndim))
        for each in (lax.cumsum(sizes, sizes.ndim - 1), sizes)
    )
    places = lax.broadcasted_iota(sizes.dtype, shape, axis)
    return jnp.where((ends - sizes <= places) & (places < ends), x[..., None], 0)


def dot(
    a: Array, b: Array, sizes: Array, *, ragged_dot_dimension_numbers: Any, **params: Any
) -> Array:
    def multiply(a: Array, b: Array, summed: Any, batch: Any) -> Array:
        dtype = params["preferred_element_type"]
        return lax.dot_general(a, b, (summed, batch), preferred_element_type=dtype)

    (summed_a, summed_b), (batch_a, batch_b) = ragged_dot_dimension_numbers.dot_dimension_numbers
    (axis,) = ragged_dot_dimension_numbers.lhs_ragged_dimensions
    if axis in batch_a:
        return multiply(a, b, (summed_a, summed_b), (batch_a, batch_b))
    if axis in summed_a:
        i = summed_a.index(axis)
        left = _by_group(a, sizes, axis, (*batch_a, *summed_a[:i]))
        right = _by_group(b, sizes, summed_b[i], (*batch_b, *summed_b[:i]))
        return multiply(left, right, (summed_a, summed_b), ((a.ndim, *batch_a), (b.ndim, *batch_b)))
    free = [each for each in range(axis) if each not in (*summed_a, *batch_a)]
    summed = (*summed_a, a.ndim), (*summed_b, *ragged_dot_dimension_numbers.rhs_group_dimensions)
    return multiply(_by_group(a, sizes, axis, (*batch_a, *free)), b, summed, (batch_a, batch_b))
