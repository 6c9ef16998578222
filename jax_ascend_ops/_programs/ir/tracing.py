"""Traces a Python function. The arrays of a pytree are traced, and the rest of it is static."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jax_ascend_ops._jax import jaxprs


def is_array(leaf: Any) -> bool:
    """Of NumPy's scalars, only floats count, and not those that are Python's own too."""
    if isinstance(leaf, np.generic):
        return jax.dtypes.issubdtype(leaf.dtype, np.inexact) and not isinstance(
            leaf, float | complex
        )
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind not in "OSUMm" and leaf.dtype != jax.dtypes.float0
    return isinstance(leaf, jax.Array | jax.core.Tracer | jax.Ref | jax.ShapeDtypeStruct)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Skeleton:
    """A pytree without its arrays. None, which is never a leaf, marks their places."""

    structure: Any
    leaves: tuple[Any, ...]

    def filled(self, arrays: Iterable[Any]) -> Any:
        rest = iter(arrays)
        return self.structure.unflatten([next(rest) if x is None else x for x in self.leaves])


def split(
    tree: Any, is_leaf: Callable[[Any], bool] | None = None, takes: Callable[[Any], bool] = is_array
) -> tuple[Skeleton, list[Any]]:
    leaves, structure = jax.tree.flatten(tree, is_leaf)
    skeleton = Skeleton(structure, tuple([None if takes(x) else x for x in leaves]))
    return skeleton, [x for x, kept in zip(leaves, skeleton.leaves, strict=True) if kept is None]


def name_of(fn: Callable[..., Any]) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def trace(fn: Callable[..., Any], arrays: Sequence[Any], name: str) -> tuple[Any, Skeleton]:
    """A function of arrays as a closed jaxpr, and the rest of its result. Nothing is cached."""
    skeletons = []

    def flat(*arrays: Any) -> list[Any]:
        skeleton, results = split(fn(*arrays))
        skeletons.append(skeleton)
        return results

    flat.__name__ = flat.__qualname__ = name
    return jax.make_jaxpr(flat)(*arrays), skeletons.pop()


def jaxpr_of(fn: Callable[..., Any], types: Iterable[Any]) -> Any:
    """The closed jaxpr of a function of arrays, whose 64-bit types stay even if x64 is off."""
    types = list(types)
    with jax.enable_x64(jax.enable_x64.value or any(map(jaxprs.is_64_bit, types))):
        return jax.make_jaxpr(lambda *xs: fn(*xs))(*types)
