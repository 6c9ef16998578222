"""One call of a Python function, taken apart into the arrays that are traced and the rest."""

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jax_ascend_ops._programs.calling import flax_nnx, side_effects
from jax_ascend_ops._programs.ir import tracing


def check_callable(user: str, fn: object) -> None:
    if not callable(fn):
        raise TypeError(f"{user} takes a function, not {type(fn).__name__}")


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
    """A callable whose leaves include what a bound method or a `functools.partial` holds."""
    if type(fn) is types.MethodType:
        return _Bound(_as_pytree(fn.__func__), (fn.__self__,), {})
    if type(fn) is functools.partial:
        return _Bound(_as_pytree(fn.func), fn.args, fn.keywords)
    return fn


def _is_never_constant(leaf: Any) -> bool:
    return flax_nnx.is_node(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


class Call:
    """A function and its arguments.

    The arrays of a callable pytree, or of a bound method or `functools.partial` of one, are
    constants, unless `traces_weights` is set. The callable is passed through `wrap` when it runs.

    Attributes:
      model: The callable without its `weights`, which are the leaves that are not constants.
      skeleton: The weights and the arguments, without their arrays.
      state: Their Flax NNX objects, if there are any.
      arrays: What is traced. `trace` may add the variables of NNX objects that it finds.
    """

    def __init__(
        self,
        fn: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        traces_weights: bool = False,
        wrap: Callable[[Any], Any] = lambda fn: fn,
    ) -> None:
        def is_weight(leaf: Any) -> bool:
            return _is_never_constant(leaf) or (traces_weights and isinstance(leaf, jax.Array))

        self.name, self._keywords = tracing.name_of(fn), tuple(kwargs)
        is_leaf, self._fn, self._wrap = flax_nnx.leaf_test(), fn, wrap
        self.model, self.weights = tracing.split(_as_pytree(fn), is_leaf, is_weight)
        self.skeleton, self._own = tracing.split((self.weights, tuple(args), dict(kwargs)), is_leaf)
        self._passed = list(filter(is_leaf, self.skeleton.leaves)) if is_leaf else []
        self.state: flax_nnx.State | None = None
        self.arrays = self._own
        if self._passed:
            self.find_state()

    def find_state(self) -> None:
        """Looks for NNX objects that the function reaches otherwise than as its arguments."""
        if flax_nnx.leaf_test():
            roots = (x for x in self.model.leaves + self.skeleton.leaves if not flax_nnx.is_node(x))
            captured = list(filter(flax_nnx.is_node, side_effects.reachable(roots, closures=True)))
            if self._passed or captured:
                self.state = flax_nnx.State(self._passed, captured)
                self.arrays = [*self._own, *self.state.arrays]

    def trace(self) -> Any:
        """The call as a closed jaxpr from `arrays` to arrays. No state is written back."""
        try:
            closed, self.outcome = tracing.trace(self.run, self.arrays, self.name)
        except Exception:  # Flax refuses a change to an object that was made outside the trace.
            if self.state:
                raise
            self.find_state()
            if not self.state:
                raise
            return self.trace()
        return closed

    def run(self, *arrays: Any) -> Any:
        """The call as a pure function of `arrays`. `finish` turns its value into the result."""
        state, count = self.state, len(self._own)
        with state.copied(arrays[count:]) if state else contextlib.nullcontext() as copies:
            skeleton = self.skeleton
            if copies:
                nodes = iter(copies.nodes)
                leaves = (next(nodes) if flax_nnx.is_node(x) else x for x in skeleton.leaves)
                skeleton = dataclasses.replace(skeleton, leaves=tuple(leaves))
            weights, args, kwargs = skeleton.filled(arrays)
            fn = self.model.filled(weights) if weights else self._fn
            copied = fn if weights else None, args, kwargs
            with side_effects.guarded(self.name, fn, copied) as check:
                result = check(self._wrap(fn)(*args, **{k: kwargs[k] for k in self._keywords}))
            return (copies.with_references(result), copies.changes()) if copies else result

    def finish(self, outcome: Any) -> Any:
        """Writes back the state of NNX objects, and gives the function's result."""
        return self.state.write_back(*outcome) if self.state else outcome


def with_values(
    user: str, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, list[Any]]:
    """The closed jaxpr of `fn(*args, **kwargs)`, and the arrays on which to run it."""
    call = Call(fn, args, kwargs)
    closed = call.trace()
    found = *call.arrays, *closed.consts
    if any(isinstance(x, jax.core.Tracer | jax.ShapeDtypeStruct) for x in found):
        raise TypeError(
            f"{user} runs the function, so it needs arrays that have values; call it outside "
            "jit, grad and vmap, and pass it the transformed function"
        )
    on_device = jax.Array | jax.Ref
    return closed, [x if isinstance(x, on_device) else jax.device_put(x) for x in call.arrays]
