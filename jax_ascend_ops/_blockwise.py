"""`blockwise`: a user's function, checked and then run tile by tile."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_ascend_ops._core import promotion
from jax_ascend_ops._table import operator_named
from jax_ascend_ops._tiling.counts import as_count, cut
from jax_ascend_ops._tiling.planning import Block, Plan
from jax_ascend_ops._tiling.running import PyTree, checked_size, map_tiles


def blockwise(
    fn: Callable[..., PyTree], plan: Plan | None = None, *, tile_size: int | None = None
) -> Callable[..., PyTree]:
    """Makes `fn` run one tile at a time, so that its intermediates are only a tile's.

    Args:
      fn: Takes one 1-D tile from each array, and returns a pytree of arrays whose first axis is
        as long as the tiles. It may close over arrays, differentiable ones included. Reverse
        mode recomputes it rather than store its intermediates.
      plan: The blocks and tiles to use, from `tiling.plan`. The arrays must have the plan's
        size, and one of them a dtype that gives this plan.
      tile_size: Instead of a plan: one block of any size, cut into tiles of this length.

    Returns:
      A jitted function of one or more equally shaped arrays. It returns `fn`'s pytree, with the
      arrays' shape in place of each leaf's first axis.
    """
    if not callable(fn):
        raise TypeError(f"blockwise needs a function, not {type(fn).__name__}")
    if (plan is None) == (tile_size is None):
        raise ValueError("blockwise takes exactly one of plan and tile_size")
    if plan is not None and not isinstance(plan, Plan):
        raise TypeError(
            f"plan must come from tiling.plan, got {plan!r}; pass a tile's length as tile_size="
        )
    length = plan.tile_size if plan else as_count("tile_size", tile_size, least=1)

    def blockwise_call(*args: ArrayLike) -> PyTree:
        arrays = _equally_shaped(args)
        shape, size = arrays[0].shape, checked_size(arrays, "blockwise")
        if plan:
            _check_against(plan, arrays)
        blocks = plan.blocks if plan else [Block(0, size, *cut(size, length))]
        # The loops already keep XLA from merging the recomputation with the forward pass.
        per_tile = jax.checkpoint(_with_checked_results(fn), prevent_cse=False)
        results = map_tiles(per_tile, blocks, length, *(array.ravel() for array in arrays))
        return jax.tree.map(lambda y: y.reshape(shape + y.shape[1:]), results)

    jitted = jax.jit(blockwise_call)

    def checked_call(*args: ArrayLike) -> PyTree:
        for x in args:
            promotion.check_byte_order("a blockwise function", x)
        return jitted(*args)

    for method in ("lower", "trace", "eval_shape", "clear_cache"):
        setattr(checked_call, method, getattr(jitted, method))
    return checked_call


def _equally_shaped(args: Sequence[ArrayLike]) -> list[jax.Array]:
    if not args:
        raise TypeError("a blockwise function needs at least one array")
    for arg in args:
        if not isinstance(arg, (jax.Array, np.ndarray)) and not np.isscalar(arg):
            raise TypeError(f"a blockwise function takes arrays, not {type(arg).__name__}")
    arrays = [jnp.asarray(arg) for arg in args]
    shapes = [array.shape for array in arrays]
    if len(set(shapes)) > 1:
        raise ValueError(
            f"a blockwise function's arrays must have one shape, got {', '.join(map(str, shapes))}"
            "; broadcast them, or close over those that are not to be tiled"
        )
    return arrays


def _check_against(plan: Plan, arrays: Sequence[jax.Array]) -> None:
    if arrays[0].size != plan.size:
        raise ValueError(
            f"the plan is for size {plan.size}, but an array of shape {arrays[0].shape} has "
            f"{arrays[0].size} elements"
        )
    operator = operator_named(plan.op)
    dtypes = [array.dtype for array in arrays]
    integers = (dtype for dtype in dtypes if jnp.isdtype(dtype, ("integral", "bool")))
    if plan.dtype not in dtypes and all(operator.result_dtype(d) != plan.dtype for d in integers):
        raise ValueError(
            f"the plan is for dtype {plan.dtype}, but got {', '.join(map(str, dtypes))}"
        )


def _with_checked_results(fn: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`fn`, refusing results that cannot be joined with those of the other tiles."""
    layouts = []

    def checked(*tiles: jax.Array) -> PyTree:
        result = fn(*tiles)
        length = tiles[0].size
        for path, leaf in jax.tree.leaves_with_path(result):
            if jnp.shape(leaf)[:1] != (length,):
                raise ValueError(
                    f"fn's output{jax.tree_util.keystr(path)} has shape {jnp.shape(leaf)}, but "
                    f"its first axis must match the tile's length, {length}"
                )
        leaves, tree = jax.tree.flatten(result)
        layouts.append((tree, [(leaf.shape[1:], str(leaf.dtype)) for leaf in leaves]))
        if layouts[-1] != layouts[0]:
            raise ValueError(
                "only the first axis of fn's output may depend on the tile's length, but its "
                f"structure, other axes and dtypes were {layouts[0]} and then {layouts[-1]}"
            )
        return result

    return checked
