"""One call of a wrapped function, taken apart into traced arrays and static Python state."""

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_ascend_ops._programs.calling import bytecode, contents, flax_nnx, side_effects
from jax_ascend_ops._programs.calling.contents import SCALARS, Used
from jax_ascend_ops._programs.calling.skeleton import is_array, value_key
from jax_ascend_ops._programs.calling.snapshot import Change, Snapshot


class Treatment(NamedTuple):
    """Which of the things that a function may need the value of are traced.

    Attributes:
      floats: Python floats and NumPy scalars that are themselves arguments. They tend to change
        from call to call. A float inside a pytree is part of a model's configuration, and
        libraries would take it for a parameter if it became an array.
      weights: The JAX arrays of a callable pytree, or of a bound method or `partial` of one.
    """

    floats: bool
    weights: bool


# In the order in which they are tried.
TREATMENTS = [Treatment(floats, weights) for weights in (True, False) for floats in (True, False)]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class _Bound:
    """A bound method or a `functools.partial` as a pytree."""

    fn: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*self.args, *args, **(self.kwargs | kwargs))


def _as_pytree(fn: Any) -> Any:
    if type(fn) is types.MethodType:
        return _Bound(_as_pytree(fn.__func__), (fn.__self__,), {})
    if type(fn) is functools.partial:
        return _Bound(_as_pytree(fn.func), fn.args, fn.keywords)
    return fn


def _is_weight(leaf: Any) -> bool:
    """Whether to trace a leaf of a callable, which may use its NumPy arrays in float64."""
    return is_array(leaf) and not isinstance(leaf, np.ndarray | np.generic)


class _Marked:
    """A scalar argument that is traced or static against the rule for its type."""

    def __init__(self, value: Any, traced: bool) -> None:
        self.value, self.traced = value, traced


class _Passed:
    """Stands in a result for the object that has this index in the call's snapshot."""

    def __init__(self, index: int) -> None:
        self.index = index


def name_of(fn: Callable[..., Any]) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


class Call:
    """A function and its arguments. `read_state` completes what the constructor begins.

    Attributes:
      treatment: The part of the requested treatment that found something to trace.
      signature: The structure of the arguments, and those of them that are static.
      identified: The objects whose `id` is in the signature.
      arrays: What is traced.
      changes: The harmless changes that tracing has made to Python objects.
    """

    def __init__(
        self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any], treatment: Treatment
    ) -> None:
        self.fn, self._args = fn, args
        self.changes: list[Change] = []
        self._has_floats = False
        is_leaf = flax_nnx.leaf_test()
        own, model = [], None
        if type(fn) is not types.FunctionType:
            own = jax.tree.leaves(model := _as_pytree(fn), is_leaf)
            is_model = any(_is_weight(x) or flax_nnx.is_node(x) for x in own)
            if not (treatment.weights and is_model):
                own, model = [], None
        marked = [self._marked(x, treatment) for x in args]
        named = [(name, self._marked(x, treatment)) for name, x in kwargs.items()]
        self._keywords = tuple(kwargs)
        self.structure: Any
        self._leaves, self.structure = jax.tree.flatten((model, marked, dict(named)), is_leaf)
        self.treatment = Treatment(treatment.floats and self._has_floats, model is not None)

        self.arrays: list[Any] = []
        self.identified: list[Any] = []
        self._objects: list[Any] = []
        self._traced_at: list[int] = []
        self._nodes_at: list[int] = []
        keys = [self._place(i, x, i < len(own)) for i, x in enumerate(self._leaves)]
        self.signature: Hashable = self.structure, self._keywords, *keys

    def _marked(self, x: Any, treatment: Treatment) -> Any:
        if type(x) in (float, complex) or (isinstance(x, np.generic) and is_array(x)):
            self._has_floats = True
            return _Marked(x, treatment.floats)
        return x

    def _place(self, i: int, x: Any, in_callable: bool) -> Any:
        """Sorts one leaf into its kind, and gives its part of the signature."""
        if type(x) in SCALARS:
            return value_key(x)
        if type(x) is _Marked:
            x, traced = x.value, x.traced
            self._leaves[i] = x
            if not traced:
                return type(x), repr(x)
        elif flax_nnx.is_node(x):
            self._nodes_at.append(i)
            return "nnx"
        else:
            traced = _is_weight(x) if in_callable else is_array(x)
        if traced:
            self._traced_at.append(i)
            self.arrays.append(x)
            return None
        self._objects.append(x)
        if type(x).__eq__ is object.__eq__:
            self.identified.append(x)
            return id(x)
        return value_key(x) if contents.is_hashable(x) else type(x)

    def read_state(self, hidden: Sequence[Any], ignored: Mapping[int, Container[Any]]) -> Hashable:
        """Reads what the signature does not show, and gives a key for it.

        Args:
          hidden: What `hidden_in` gives for this call's structure.
          ignored: As for `Snapshot`.
        """
        nodes = [self._leaves[i] for i in self._nodes_at]
        roots = [*map(self._with_uses, self._objects), *hidden]
        for node in nodes:
            roots += flax_nnx.static_values(node)
        if not self.treatment.weights:
            roots.append(_callable_with_uses(self.fn))
        self.snapshot = Snapshot(roots, ignored=ignored)
        self._nnx = None
        if not nodes and not self.snapshot.nnx_nodes:
            return self.snapshot.key
        self._nnx = flax_nnx.State(nodes, self.snapshot.nnx_nodes)
        self.arrays[len(self._traced_at) :] = self._nnx.arrays
        return self.snapshot.key, self._nnx.skeleton

    @property
    def has_state(self) -> bool:
        """Whether `read_state` has found a Flax NNX object."""
        return self._nnx is not None

    def _with_uses(self, x: Any) -> Any:
        places = [i for i, argument in enumerate(self._args) if argument is x]
        if len(places) == 1 and sum(other is x for other in self._objects) == 1:
            return Used(x, bytecode.of_parameter(self.fn, places[0]))
        return x

    def run_purely(self, *arrays: Any) -> Any:
        """The call as a pure function of `arrays`. `finished` turns its value into the result."""
        name, leaves = name_of(self.fn), list(self._leaves)
        for i, array in zip(self._traced_at, arrays, strict=False):
            leaves[i] = array
        try:
            with contextlib.ExitStack() as stack:
                copies = None
                if self._nnx:
                    copies = stack.enter_context(self._nnx.copied(arrays[len(self._traced_at) :]))
                    for i, copy in zip(self._nodes_at, copies.nodes, strict=False):
                        leaves[i] = copy
                model, args, kwargs = tree = self.structure.unflatten(leaves)
                with (
                    side_effects.unchanged_containers(name, tree),
                    side_effects.no_numpyro_sites(name),
                ):
                    fn = self.fn if model is None else model
                    result = fn(*args, **{key: kwargs[key] for key in self._keywords})
                outcome = self._outcome(result, copies)
        except Exception:
            side_effects.check_changes(name, self.snapshot, finished=False)
            raise
        self.changes += side_effects.check_changes(name, self.snapshot, finished=True)
        static = [x for x in jax.tree.leaves(outcome) if not is_array(x)]
        side_effects.check_result(name, static, self.snapshot.tracers())
        return outcome

    def _outcome(self, result: Any, copies: flax_nnx.Copies | None) -> Any:
        """The result with stand-ins for the caller's own objects, and the changes to NNX state."""
        records = enumerate(self.snapshot.records)
        passed = {id(record.holder): i for i, record in records if record.is_argument}

        def stand_in(x: Any) -> Any:
            if copies and flax_nnx.is_node(x):
                return copies.reference(x)
            return _Passed(passed[id(x)]) if id(x) in passed and not is_array(x) else x

        result = jax.tree.map(stand_in, result, is_leaf=flax_nnx.is_node if copies else None)
        return result, copies.changes() if copies else None

    def finished(self, outcome: Any) -> Any:
        """Writes back the state of NNX objects, and gives the function's result."""
        result, changes = outcome
        if not self._nnx and not any(record.is_argument for record in self.snapshot.records):
            return result
        nodes = self._nnx.write_back(changes) if self._nnx else []

        def resolved(x: Any) -> Any:
            if type(x) is _Passed:
                return self.snapshot.records[x.index].holder
            return nodes[x.index] if type(x) is flax_nnx.Reference else x

        return jax.tree.map(resolved, result)


def _callable_with_uses(fn: Any) -> Any:
    if type(fn) is not types.FunctionType and isinstance(type(fn).__call__, types.FunctionType):
        return Used(fn, frozenset({"__call__"}))
    return fn


def hidden_in(structure: Any) -> list[Any]:
    """The classes and static fields in a pytree's structure, which may change in place."""
    return list({id(x): x for x in _node_data(structure)}.values())


def _node_data(structure: Any) -> Iterator[Any]:
    pending = [structure]
    while pending:
        node = pending.pop()
        pending += node.children()
        cls, data = node.node_data() or (dict, None)
        if cls in (dict, list, tuple, type(None), _Bound):
            continue
        items = [cls, data]
        while items:
            if type(item := items.pop()) is tuple:
                items += item
            elif type(item) not in SCALARS and not contents.is_library_class(item):
                yield item
