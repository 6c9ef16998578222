"""Which arguments are accepted, and the type in which they are computed.

These are `jax.numpy`'s rules, restated: asking `jnp.cos` would lead back to us in a program that
has set `jnp.cos = ops.cos`.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Promotion = Callable[[np.dtype], np.dtype]


def to_inexact(dtype: np.dtype) -> np.dtype:
    """Integers and bools become floats."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def to_numeric(dtype: np.dtype) -> np.dtype:
    """Bools become integers."""
    return np.dtype(np.int32) if dtype.kind == "b" else dtype


def unchanged(dtype: np.dtype) -> np.dtype:
    return dtype


def check_byte_order(user: str, x: Any) -> None:
    """Raises a TypeError for a NumPy array that is not in this machine's byte order.

    JAX refuses such an array too, but its message says that it is not an array.
    """
    if isinstance(x, np.ndarray) and not x.dtype.isnative:
        raise TypeError(
            f"{user} takes arrays in this machine's byte order, not {x.dtype.str!r}; "
            'convert with x.astype(x.dtype.newbyteorder("="))'
        ) from None


def as_array(user: str, x: Any) -> Array:
    check_byte_order(user, x)
    if isinstance(x, (np.ndarray, np.number, np.bool_, int, float, complex)):  # With jit disabled.
        x = jnp.asarray(x)
    if isinstance(x, Array) and (jnp.issubdtype(x.dtype, jnp.number) or x.dtype == bool):
        return x
    found = x.dtype if isinstance(x, Array) else type(x).__name__
    raise TypeError(f"{user} takes a numeric array or scalar, not {found}")


def common_type(arrays: Sequence[Array]) -> tuple[np.dtype, bool]:
    """The dtype to which arrays promote, and whether it is weak."""
    if len(arrays) == 1:
        return arrays[0].dtype, jax.typeof(arrays[0]).weak_type
    return jax.dtypes.result_type(*arrays, return_weak_type_flag=True)


def broadcast(*arrays: Array) -> Sequence[Array]:
    """The arrays with one shape and sharding, and under `shard_map` varying along the same axes."""
    if len(arrays) == 1:
        return arrays
    nowhere = functools.reduce(operator.or_, (jnp.zeros_like(x, bool) for x in arrays))
    with keeping_64_bits(*arrays):
        return [jnp.where(nowhere, x.dtype.type(0), x) for x in arrays]


def weakened(y: Array) -> Array:
    """`y`, weakly typed. `full_like` is the one public cast to a weak type, and takes scalars."""
    cast: Callable[[Array], Array] = functools.partial(lax.full_like, np.zeros((), y.dtype).item())
    for _ in y.shape:
        cast = jax.vmap(cast)
    with jax.enable_x64(has_64_bits(y)):
        return cast(y)


def has_64_bits(x: Array) -> bool:
    return x.dtype in (np.int64, np.uint64, np.float64, np.complex128)


def keeping_64_bits(*arrays: Array) -> contextlib.AbstractContextManager[Any]:
    """A context in which x64 is on if it already was, or if any of the arrays has 64 bits.

    An array made while x64 was on keeps its type afterwards, and must not be narrowed here.
    """
    return jax.enable_x64(jax.enable_x64.value or any(map(has_64_bits, arrays)))
