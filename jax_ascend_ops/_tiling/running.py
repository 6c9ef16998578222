"""Runs a plan: a loop over the cores' blocks, and in each over its tiles, then the tail.

Every tile has its true length, so nothing is padded. Equal blocks share a loop, and a plan has
at most three lengths of block (big, small, last), so a program holds at most six copies of the
function, however many cores and tiles there are.

`map_tiles` nests `lax.map` and joins what it stacks. That costs several copies of the array, but
transposes to the same loops, so it serves users' functions. An operator does too little arithmetic
to hide those copies and has its own derivative rule, so `run_operator` avoids them: it runs the
equal blocks side by side, or writes each tile straight into the result.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._jax import features
from jax_ascend_ops._tiling.chips import Soc
from jax_ascend_ops._tiling.planning import Block, Plan, plan
from jax_ascend_ops._tiling.schemes import Scheme

PyTree = Any
Arrays = list[jax.Array]

_NATIVE_FLOATS = (jnp.float16, jnp.float32, jnp.float64)


class _Group(NamedTuple):
    """Consecutive blocks of one length."""

    start: int
    stop: int
    block_size: int


def _groups(blocks: Sequence[Block]) -> Iterator[_Group]:
    for size, equal_blocks in itertools.groupby(blocks, lambda block: block.size):
        offsets = [block.offset for block in equal_blocks]
        yield _Group(offsets[0], offsets[-1] + size, size)


def checked_size(arrays: Sequence[jax.Array], user: str) -> int:
    """The size to which the arrays broadcast, or a ValueError if one core's plan cannot hold."""
    shape = jnp.broadcast_shapes(*(x.shape for x in arrays))
    if any(map(jax.export.is_symbolic_dim, shape)):
        raise ValueError(f"{user} needs a static size, but the shape {shape} is symbolic")
    for spec in (jax.typeof(x).sharding.spec for x in arrays):
        if any(axis is not None for axis in spec):
            raise ValueError(
                f"{user} plans for one device, but an array is sharded as {spec}; call it inside "
                "jax.shard_map, so that each device plans and runs its own shard"
            )
    return math.prod(shape)


def run_operator(fn: Callable[..., PyTree], scheme: Scheme, soc: Soc, *arrays: jax.Array) -> PyTree:
    """Applies elementwise `fn`, which broadcasts, in the blocks into which `soc` splits it.

    Not for differentiating: it belongs inside the primal of a `custom_jvp`.
    """
    shape = jnp.broadcast_shapes(*(x.shape for x in arrays))
    tiling = plan("", scheme, checked_size(arrays, "soc"), arrays[0].dtype, soc)
    if tiling.size <= tiling.tile_size and len(tiling.blocks) <= 1:
        return fn(*arrays)
    if tiling.size > jnp.iinfo(jax.dtypes.canonicalize_dtype(int)).max:
        raise ValueError(f"soc needs jax_enable_x64 to index {tiling.size} elements")

    fn = jax.jit(fn)  # Traced once for each length.
    types = jax.eval_shape(fn, *arrays)
    alone = len(jax.tree.leaves(types)) == 1 and all(x.size == tiling.size for x in arrays)
    if alone and features.FUSES_JOINS:
        results = _side_by_side(fn, tiling, [x.ravel() for x in arrays])
    else:
        results = _tile_by_tile(fn, tiling, arrays, shape, types)
    return jax.tree.map(lambda y: y.reshape(shape), results)


def _side_by_side(fn: Callable[..., PyTree], tiling: Plan, arrays: Arrays) -> PyTree:
    """All the equal blocks at once, as the cores run them. One loop, so no tile is ever held."""
    parts = []
    for start, stop, size in _groups(tiling.blocks):
        blocks = [x[start:stop].reshape(-1, size) for x in arrays]
        rows = lax.map(lambda block: fn(*block), blocks, batch_size=(stop - start) // size)
        parts.append(jax.tree.map(jnp.ravel, rows))
    return _join(parts)


def _tile_by_tile(
    fn: Callable[..., PyTree],
    tiling: Plan,
    arrays: Sequence[jax.Array],
    shape: tuple[int, ...],
    types: PyTree,
) -> PyTree:
    def run_tile(size: int, results: Arrays, start: jax.Array) -> Arrays:
        tiles = fn(*(_tile(x, shape, start, size) for x in arrays))
        return [
            compiler.updated(result, _widen(y), start)
            for result, y in zip(results, jax.tree.leaves(tiles), strict=True)
        ]

    def run_block(size: int, results: Arrays, offset: jax.Array) -> Arrays:
        whole = size - size % tiling.tile_size
        if whole:
            starts = offset + jnp.arange(0, whole, tiling.tile_size)
            results = _map_into(functools.partial(run_tile, tiling.tile_size), results, starts)
        return run_tile(size - whole, results, offset + whole) if whole < size else results

    # This tile is read only for its types, so it is never computed.
    first = fn(
        *(_tile(x, shape, jnp.asarray(0), min(tiling.tile_size, tiling.size)) for x in arrays)
    )
    results = [compiler.blank_for(_widen(y), [tiling.size]) for y in jax.tree.leaves(first)]
    for start, stop, size in _groups(tiling.blocks):
        offsets = jnp.arange(start, stop, size)
        results = _map_into(functools.partial(run_block, size), results, offsets)
    return jax.tree.map(_narrow, jax.tree.unflatten(jax.tree.structure(types), results), types)


def _map_into(
    step: Callable[[Arrays, jax.Array], Arrays], results: Arrays, starts: jax.Array
) -> Arrays:
    """The scan that `lax.map` is, with each step updating `results` in place of stacking.

    `lax.map` itself could write into a `jax.new_ref`, but JAX cannot lower one in a `custom_jvp`.
    """
    return lax.scan(lambda carry, start: (step(carry, start), None), results, starts)[0]


def _tile(x: jax.Array, shape: tuple[int, ...], start: jax.Array, size: int) -> jax.Array:
    """A tile of `x` as if it were broadcast to `shape` and flattened, which would fill memory."""
    if x.size == math.prod(shape):
        return lax.dynamic_slice(x.ravel(), [start], [size], allow_negative_indices=False)
    position, index, stride = start + lax.iota(start.dtype, size), jnp.zeros(size, start.dtype), 1
    for own, full in zip(x.shape[::-1], shape[::-1], strict=False):
        if own > 1:
            index, stride = index + lax.rem(position, start.dtype.type(full)) * stride, stride * own
        position = lax.div(position, start.dtype.type(full))
    return x.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def map_tiles(
    fn: Callable[..., PyTree], blocks: Sequence[Block], tile_size: int, *arrays: jax.Array
) -> PyTree:
    """Applies `fn` to the tiles of 1-D arrays, and joins its results along their first axis."""
    if arrays[0].size == 0:
        return fn(*arrays)
    sizes = [group.block_size for group in _groups(blocks)]
    longest = min(max(sizes), tile_size)
    lengths = dict.fromkeys([longest, *(size % tile_size for size in sizes)])
    versions = {n: _with_wide_closure(fn, [x[:n] for x in arrays]) for n in lengths if n}
    types = jax.eval_shape(versions[longest], *(x[:longest] for x in arrays))

    def run_tile(*tiles: jax.Array) -> PyTree:
        return jax.tree.map(_widen, versions[tiles[0].size](*map(_narrow, tiles, arrays)))

    def run_block(*block: jax.Array) -> PyTree:
        size = block[0].size
        whole = size - size % tile_size
        parts = [_map_rows(run_tile, tile_size, [x[:whole] for x in block])] if whole else []
        if whole < size:
            parts.append(run_tile(*(x[whole:] for x in block)))
        return _join(parts)

    sources = [_widen(x) for x in arrays]  # Reverse mode stacks their cotangents.
    parts = [
        _map_rows(run_block, group.block_size, [x[group.start : group.stop] for x in sources])
        for group in _groups(blocks)
    ]
    return jax.tree.map(_narrow, _join(parts), types)


def _with_wide_closure(fn: Callable[..., PyTree], example: Arrays) -> Callable[..., PyTree]:
    """`fn` for tiles like `example`, with the narrow floats that it closes over held as float32.

    Their gradients are summed from tile to tile, and a bfloat16 sum stalls after 256 terms.
    """
    converted, closure = jax.closure_convert(fn, *example)
    wide = [x.astype(jnp.float32) if x.dtype.itemsize < 4 else x for x in closure]
    return lambda *tiles: converted(*tiles, *map(_narrow, wide, closure))


def _map_rows(fn: Callable[..., PyTree], length: int, arrays: Sequence[jax.Array]) -> PyTree:
    rows = lax.map(lambda row: fn(*row), [x.reshape(-1, length) for x in arrays])
    return jax.tree.map(lambda y: lax.collapse(y, 0, 2), rows)


def _join(parts: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: lax.concatenate(leaves, 0), *parts)


def _widen(x: jax.Array) -> jax.Array:
    """bfloat16 and the floats below 16 bits as float32, exactly; any other array as it is.

    To update one tile of such an array, XLA's CPU converts all of it to a wider type and back,
    which would make a walk quadratic.
    """
    emulated = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype not in _NATIVE_FLOATS
    return x.astype(jnp.float32) if emulated else x


def _narrow(x: jax.Array, like: jax.Array | jax.ShapeDtypeStruct) -> jax.Array:
    return x if x.dtype == like.dtype else x.astype(like.dtype)
