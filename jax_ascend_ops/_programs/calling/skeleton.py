"""Separates the arrays of a pytree, which are traced, from the rest of it, which is static."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np


def is_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSUMm" and leaf.dtype != jax.dtypes.float0
    return isinstance(leaf, jax.Array | jax.core.Tracer | jax.Ref | jax.ShapeDtypeStruct)


def value_key(value: Any) -> tuple[type, Any]:
    """A key for a hashable value that tells 1 from True and 0.0 from -0.0. NaN equals NaN."""
    return type(value), repr(value) if isinstance(value, float | complex) else value


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Skeleton:
    """A pytree without its arrays. None, which is never a leaf, marks their places."""

    structure: Any
    leaves: tuple[Any, ...]

    def filled(self, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        return self.structure.unflatten([next(rest) if x is None else x for x in self.leaves])

    @functools.cached_property
    def _key(self) -> Hashable:
        """A skeleton with a leaf that cannot be hashed equals only itself."""
        key = self.structure, tuple([x if x is None else value_key(x) for x in self.leaves])
        try:
            hash(key)
        except TypeError:
            return object()
        return key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Skeleton) and self._key == other._key


def split(tree: Any) -> tuple[Skeleton, list[Any]]:
    leaves, structure = jax.tree.flatten(tree)
    skeleton = Skeleton(structure, tuple([None if is_array(x) else x for x in leaves]))
    return skeleton, [x for x, kept in zip(leaves, skeleton.leaves, strict=True) if kept is None]
