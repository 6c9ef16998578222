"""Workarounds for XLA. Each is an identity in value, and costs nothing once LLVM has seen it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.extend.backend
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jax_ascend_ops._jax import features

# The compiler option for 512-bit vectors. It changes no result, beyond the order of a sum.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


def refuse_fast_math() -> None:
    """Raises if XLA was told that it may reassociate on the CPU, which no range reduction survives.

    XLA is asked for its own reading of XLA_FLAGS, so every spelling and a flag file count.
    """
    options = jax.extend.backend.get_compile_options(1, 1).executable_build_options
    if options.debug_options.xla_cpu_enable_fast_math:
        raise RuntimeError(
            "jax_ascend_ops cannot keep its error bounds under --xla_cpu_enable_fast_math, which "
            "lets the compiler undo range reduction; remove that flag from XLA_FLAGS, and use "
            'mode="high_performance" for speed'
        )


def words(x: Array | np.ndarray | np.floating) -> Array:
    """The bits of a real or integer array."""
    return lax.bitcast_convert_type(x, jnp.dtype(f"uint{jax.dtypes.itemsize_bits(x.dtype)}"))


def opaque(x: Array) -> Array:
    """`x`, hidden from XLA's algebraic simplifier.

    The simplifier rewrites (x + c) - c as x, which undoes rounding tricks and error-free sums, and
    removes a narrowing cast that a widening one follows. It does not know that w | (w & w') is w.
    """
    pattern = words(x)
    return lax.bitcast_convert_type(pattern | (pattern & pattern.dtype.type(1)), x.dtype)


def divide(a: ArrayLike, b: Array) -> Array:
    """a / b, kept inside the kernel's loop.

    jax 0.10 ends a loop at an expensive operation that has several users. Here it has just one.
    """
    return opaque(jnp.divide(a, b))


def sqrt(x: Array) -> Array:
    """√x, kept inside the kernel's loop as in `divide`, and not merged into an approximate 1/√x."""
    return opaque(lax.sqrt(x))


def has_explicit_axes(*types: Any) -> bool:
    """Whether a type names a mesh axis. JAX then limits reshapes and slices, even on one device."""
    return any(axis is not None for each in types for axis in each.sharding.spec)


def blank_for(part: Array, shape: Sequence[int], dtype: DTypeLike | None = None) -> Array:
    """Zeros that can be updated with `part`: on its mesh, and varying as it does in `shard_map`."""
    with jax.sharding.use_abstract_mesh(jax.typeof(part).sharding.mesh):
        return jnp.zeros_like(part, dtype, shape)


def updated(whole: Array, part: Array, start: Array, axis: int = 0) -> Array:
    """`whole` with `part` written in. Inside a loop, JAX may have dropped the mesh from `part`."""
    sharding = jax.typeof(whole).sharding
    if jax.typeof(part).sharding.mesh.empty and sharding.mesh.explicit_axes:
        part = jax.sharding.reshard(part, sharding)
    return lax.dynamic_update_slice_in_dim(whole, part, start, axis, allow_negative_indices=False)


def look_up(table: Array, index: Array) -> Array:
    """table[index], for indices that are known to be in range."""
    if index.ndim == 0:
        return lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)
    explicit = jax.typeof(index).sharding if has_explicit_axes(jax.typeof(index)) else None
    return table.at[index].get(
        mode="promise_in_bounds", wrap_negative_indices=False, out_sharding=explicit
    )


def reduce_together(
    operands: Sequence[Array], start: Sequence[Any], combine: Any, axes: Sequence[int]
) -> Any:
    """A variadic `lax.reduce` that no XLA folds, as an older one would even for broadcast zeros."""
    start = lax.optimization_barrier(start) if features.FOLDS_LARGE_REDUCTIONS else start
    return lax.reduce(tuple(operands), tuple(start), combine, list(axes))


def in_one_loop(kernel: Callable[..., Sequence[Array]], *operands: Array) -> tuple[Array, ...]:
    """A kernel's results from a single CPU loop, so that what they share is computed once.

    XLA's CPU backend gives each array its own loop, except for the results of one variadic
    reduction. So the kernel runs on two copies of each element and the reduction ORs the equal
    results; LLVM merges the copies again. An axis of length 1 would be simplified away.
    """
    results = tuple(kernel(*map(_twice, operands)))
    zeros = tuple(np.zeros((), y.dtype) for y in results)
    return lax.reduce(results, zeros, lambda a, b: tuple(map(_either, a, b)), (operands[0].ndim,))


def _twice(x: Array) -> Array:
    """Two copies along a new last axis, in a form that XLA cannot move past the kernel's steps.

    A plain broadcast moves, and multiplies, until XLA gives the first step a loop of its own.
    """
    with jax.enable_x64(x.dtype.itemsize == 8):
        pattern = jnp.broadcast_to(words(x)[..., None], (*x.shape, 2))
        copy = lax.broadcasted_iota(pattern.dtype, pattern.shape, x.ndim)
        return lax.bitcast_convert_type(pattern | (pattern & copy), x.dtype)


def _either(a: Array, b: Array) -> Array:
    return lax.bitcast_convert_type(words(a) | words(b), a.dtype)
