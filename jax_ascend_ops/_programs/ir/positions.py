"""`argmax` and `argmin` as an extreme and then its first position, which a CPU can vectorise."""

import math
from collections.abc import Sequence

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


def in_two_passes(eqn: JaxprEqn, x: Array) -> Sequence[Array]:
    """As in JAX, the first NaN wins, and otherwise the first of equal elements.

    A NaN is looked for apart, since XLA's maximum may drop one.
    """
    (axis,) = eqn.params["axes"]
    # Both passes must read the same roundings.
    x = lax.optimization_barrier(x).astype(np.float32)
    extreme = (lax.reduce_max if eqn.primitive is lax.argmax_p else lax.reduce_min)(x, [axis])
    count, places = np.float32(x.shape[axis]), lax.broadcasted_iota(np.float32, x.shape, axis)
    found = jnp.where(x == lax.expand_dims(extreme, [axis]), places, count)
    first = lax.reduce_min(jnp.where(x != x, places - count, found), [axis])
    return [jnp.where(first < 0, first + count, first).astype(eqn.params["index_dtype"])]
