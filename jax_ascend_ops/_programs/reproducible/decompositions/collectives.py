"""Collectives of floats, made of those that only move elements or compare integers."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs


def extreme(eqn: JaxprEqn, x: Array) -> Sequence[Array]:
    """`pmax` or `pmin` of integers in the floats' order. A NaN wins, and a zero is +0."""

    def ordered(words: Array) -> Array:
        return jnp.where(words < 0, words ^ np.int32(2**31 - 1), words)

    words = lax.bitcast_convert_type(x.astype(np.float32) + 0, np.int32)
    limits = np.iinfo(np.int32)
    nan = np.int32(limits.max if eqn.primitive.name == "pmax" else limits.min)
    (found,) = jaxprs.bind(eqn, [jnp.where(x != x, nan, ordered(words))])
    return [lax.bitcast_convert_type(ordered(found), np.float32).astype(x.dtype)]


def sum_scatter(eqn: JaxprEqn, x: Array) -> Sequence[Array]:
    """Each device is sent all the terms of its own share, and sums them."""
    axis, count = eqn.params["scatter_dimension"], eqn.params["axis_size"]
    if eqn.params["tiled"]:
        x = x.reshape(*x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :])
    groups = eqn.params["axis_index_groups"]
    terms = lax.all_to_all(x, eqn.params["axis_name"], axis, 0, axis_index_groups=groups)
    return [lax.reduce_sum(terms, [0])]
