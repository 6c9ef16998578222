"""Carries the state of Flax NNX objects into a trace and back out. It never imports Flax."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from jax_ascend_ops._programs.ir.tracing import split

# The value of this context is part of the key of each of JAX's tracing caches.
_trace_context = jax.make_user_context()


def _nnx() -> Any:
    return sys.modules.get("flax.nnx")


@functools.lru_cache(maxsize=1024)
def _is_node_type(cls: type) -> bool:
    """Whether this is the type of an NNX module, optimizer, variable or the like."""
    return any(
        base.__name__ in ("Pytree", "Variable") and str(base.__module__).startswith("flax.nnx.")
        for base in cls.__mro__
    )


def is_node(x: Any) -> bool:
    cls: type = type(x)
    return _is_node_type(cls)


def leaf_test() -> Callable[[Any], bool] | None:
    """The `is_leaf` that keeps NNX objects whole. Without Flax, flattening needs none."""
    return is_node if "flax.nnx" in sys.modules else None


class State:
    """The NNX objects of one call. The function runs on copies, whose changes are written back.

    Attributes:
      skeleton: The objects' graph, with the variables that they share, and their static values.
      arrays: The variables' arrays.
    """

    def __init__(self, passed: Sequence[Any], captured: Sequence[Any]) -> None:
        """`captured` are the objects that the function reaches otherwise than as arguments."""
        self._nodes, self._passed = (*passed, *captured), len(passed)
        self._objects = _nnx().graphlib.RefMap()
        graph, state = _nnx().flatten(self._nodes, ref_index=self._objects, graph=True)
        self._leaves = state.leaves
        self.skeleton, self.arrays = split((graph, self._leaves))

    @contextlib.contextmanager
    def copied(self, arrays: Sequence[Any]) -> Iterator["Copies"]:
        """Copies that hold `arrays`. Meanwhile each captured object acts as its copy."""
        nnx = _nnx()
        graph, leaves = self.skeleton.filled(arrays)
        captured = {id(x): x for x in self._nodes[self._passed :]}
        with contextlib.ExitStack() as restore:
            if captured:  # A `jit` or `scan` inside must not keep our tracers for its next use.
                restore.enter_context(_trace_context(object()))
            for i, leaf in enumerate(self._leaves):
                if id(leaf) in captured:
                    restore.callback(leaf.__setstate__, leaf.__getstate__())
                    leaf.__setstate__(leaves[i].__getstate__())
                    leaves[i] = leaf
            objects = nnx.graphlib.IndexMap()
            copies = nnx.unflatten(graph, leaves, index_ref=objects)
            indices = {id(copy): index for index, copy in objects.items()}
            for node, copy in zip(self._nodes, copies, strict=True):
                if id(node) in captured and node is not copy:
                    restore.callback(object.__setattr__, node, "__dict__", vars(node))
                    object.__setattr__(node, "__dict__", vars(copy))
                    indices[id(node)] = indices[id(copy)]
            yield Copies(copies, objects, indices)

    def write_back(self, result: Any, changes: dict[int, Any]) -> Any:
        """Applies what `Copies.changes` gave. Gives the result, with objects for its references."""
        objects = {index: x for x, index in self._objects.items()}
        for index, (kind, value) in changes.items():
            if index not in objects:
                objects[index] = value if kind is None else object.__new__(kind)

        def resolved(x: Any) -> Any:
            return objects[x.index] if type(x) is Reference else x

        for index, (kind, value) in changes.items():
            target = objects[index]
            if kind is None and target is not value:
                target.update_from_state(value)
            elif kind is not None:
                attributes, removed = jax.tree.map(resolved, value)
                if vars(target):  # Flax refuses an assignment from under another's `jax.jit`.
                    target._assignment_probe = None
                    del target._assignment_probe
                vars(target).update(attributes)
                for name in removed:
                    del vars(target)[name]
        return jax.tree.map(resolved, result)


class Reference:
    """Stands for the NNX object with this index in what a trace returns."""

    def __init__(self, index: int) -> None:
        self.index = index


class Copies:
    """The NNX objects that a function is traced on, and what they held at first."""

    def __init__(self, nodes: Sequence[Any], objects: Any, indices: dict[int, int]) -> None:
        self.nodes = nodes
        self._indices = indices
        self._count = max(objects, default=-1) + 1
        self._objects = {index: x for index, x in objects.items() if is_node(x)}
        self._before = {index: _held(x) for index, x in self._objects.items()}

    def with_references(self, tree: Any) -> Any:
        return jax.tree.map(
            lambda x: self._reference(x) if is_node(x) else x, tree, is_leaf=is_node
        )

    def _reference(self, node: Any) -> Reference:
        """The stand-in for an object, which may be one that the function has made."""
        if id(node) not in self._indices:
            self._indices[id(node)], self._objects[self._count] = self._count, node
            self._count += 1
        return Reference(self._indices[id(node)])

    def changes(self) -> dict[int, Any]:
        """By index, `(None, variable)` for each changed or new variable.

        For another object it is `(its type, (changed or new attributes, removed names))`.
        """
        changes: dict[int, Any] = {}
        done: set[int] = set()
        while pending := sorted(self._objects.keys() - done):
            done.update(pending)
            for index in pending:
                node, before = self._objects[index], self._before.get(index, {})
                now = _held(node)
                changed = [k for k in now if k not in before or not _same(before[k], now[k])]
                if isinstance(node, _nnx().Variable):
                    if changed:
                        changes[index] = None, jax.tree.map(lambda x: x, node)
                elif (removed := sorted(before.keys() - now.keys())) or changed:
                    attributes = self.with_references({name: vars(node)[name] for name in changed})
                    changes[index] = type(node), (attributes, removed)
        return changes


def _held(node: Any) -> dict[str, Any]:
    """The leaves and the structure of each attribute of an object, or of a variable's value."""
    if isinstance(node, _nnx().Variable):
        return {"value": jax.tree.flatten(node)}
    return {name: jax.tree.flatten(x, is_leaf=is_node) for name, x in vars(node).items()}


def _same(a: Any, b: Any) -> bool:
    return a[1] == b[1] and all(x is y for x, y in zip(a[0], b[0], strict=True))
