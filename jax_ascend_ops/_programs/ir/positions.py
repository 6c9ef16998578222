"""`argmax` and `argmin` as plain extremes, which a CPU can vectorise."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.ir.program import shape_of, type_of

# In elements. Below these, XLA's own loop is as fast.
SHORTEST_ROW, SMALLEST = 64, 2**14
_LONGEST_ROW = 2**24  # A float32 counts exactly up to here.


def is_search(eqn: JaxprEqn) -> bool:
    """Whether it is an `argmax` or an `argmin` of floats that may gain, in a large enough batch."""
    if eqn.primitive not in (lax.argmax_p, lax.argmin_p):
        return False
    shape, (axis,) = shape_of(eqn.invars[0]), eqn.params["axes"]
    is_long = isinstance(shape[axis], int) and SHORTEST_ROW <= shape[axis] <= _LONGEST_ROW
    return is_long and type_of(eqn.invars[0]).dtype.name in ("float32", "bfloat16", "float16")


def gains(eqn: JaxprEqn) -> bool:
    """The axes after the searched one must be absent, or fill a vector."""
    if not is_search(eqn) or not isinstance(size := math.prod(shape_of(eqn.invars[0])), int):
        return False
    inner = math.prod(shape_of(eqn.invars[0])[eqn.params["axes"][0] + 1 :])
    return size >= SMALLEST and (inner == 1 or inner >= SHORTEST_ROW // 4)


def search(eqn: JaxprEqn, x: Array) -> Sequence[Array]:
    """As in JAX, the first NaN wins, and otherwise the first of equal elements."""
    (axis,) = eqn.params["axes"]
    x = lax.optimization_barrier(x).astype(np.float32)  # Every step must read the same roundings.
    find = _along_rows if math.prod(x.shape[axis + 1 :]) == 1 else _across_rows
    first = find(x if eqn.primitive is lax.argmax_p else -x, axis)
    return [first.astype(eqn.params["index_dtype"])]


def _along_rows(x: Array, axis: int) -> Array:
    """The largest of integers that hold an element's rank above its negated position.

    The ranks are reduced too, since XLA's CPU would store the operand of a lone maximum.
    """
    words, top = lax.bitcast_convert_type(x, np.int32), np.int32(2**31 - 1)
    ranks = jnp.where(words < 0, -(words & top), words)
    ranks = jnp.where(x != x, top, jnp.where(x == 0, 0, ranks))
    with jax.enable_x64(True):
        places = lax.broadcasted_iota(np.int32, x.shape, axis).astype(np.int64)
        best, rank = lax.reduce(
            ((ranks.astype(np.int64) << 32) - places, ranks),
            (np.int64(-(2**63)), -top),
            lambda a, b: tuple(map(lax.max, a, b)),
            [axis],
        )
        return ((rank.astype(np.int64) << 32) - best).astype(np.int32)


def _across_rows(x: Array, axis: int) -> Array:
    """The maximum, and then its first position. A NaN is looked for apart, as XLA may drop one."""
    extreme = lax.reduce_max(x, [axis])
    count, places = np.float32(x.shape[axis]), lax.broadcasted_iota(np.float32, x.shape, axis)
    found = jnp.where(x == lax.expand_dims(extreme, [axis]), places, count)
    first = lax.reduce_min(jnp.where(x != x, places - count, found), [axis])
    return jnp.where(first < 0, first + count, first)
