"""What `tune` returns."""

import contextvars
import enum
import functools
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np

from jax_ascend_ops._programs.calling import flax_nnx, wrapping
from jax_ascend_ops._programs.calling.arguments import Call
from jax_ascend_ops._programs.ir import keys, tracing
from jax_ascend_ops._programs.ir.program import Program
from jax_ascend_ops._programs.tune.report import Tuning

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)

# The call that is being traced. As an argument, it would be kept alive by JAX's caches.
_current: contextvars.ContextVar[Call] = contextvars.ContextVar("current_call")


class Tuned(Generic[_P, _R]):
    """A compiled function, which is used like the result of `jax.jit`, `lower` included.

    Attributes:
      report: What was chosen, and the line of code that makes the same choice with no search.
    """

    __module__ = "jax_ascend_ops"

    def __init__(self, fn: Callable[_P, _R], outermost: Any, nested: Any, report: Tuning) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._outermost, self._nested, self.report = outermost, nested, report

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return self._outermost(*args, **kwargs)
        except ValueError as error:  # Inside a `jit`, newer releases ignore them, and older raise.
            if "compiler_options" not in str(error) or self._nested is self._outermost:
                raise
        return self._nested(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_outermost"), name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


class FilteredJit:
    """A `jit` for calls that `jax.jit` cannot take: it traces arrays, and the rest is static.

    It traces the weights of a model that is the callable, and keeps the state of NNX objects. With
    `floats`, an argument that is a Python float is traced too. A call that holds an object which
    may change unseen is traced afresh.
    """

    def __init__(self, fn: Any, wrap: Callable[[Any], Any], floats: bool) -> None:
        self._fn, self._wrap, self._floats = fn, wrap, floats
        self._slot: Callable[[Hashable], list[Any]] = functools.lru_cache(128)(lambda _: [])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call, key = self.prepared(args, kwargs)
        if key is None:
            return self._wrap(self._fn)(*args, **kwargs)
        outcome, results = self._jitted(call, key, "__call__")
        return call.finish(outcome.filled(results))

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """The lowered program, whose arguments are the call's arrays."""
        call, key = self.prepared(args, kwargs)
        return self._jitted(call, key or object(), "lower")

    def prepared(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, Hashable]:
        """The call, and a key for its static part, or None if that may change unseen."""

        def traced(x: Any) -> Any:
            return jax.numpy.asarray(x) if self._floats and type(x) is float else x

        named = {name: traced(x) for name, x in kwargs.items()}
        call = Call(self._fn, list(map(traced, args)), named, traces_weights=True, wrap=self._wrap)
        if not call.state:
            call.find_state()
        skeletons = [call.model, call.skeleton, *([call.state.skeleton] if call.state else [])]
        static = [[x for x in each.leaves if not flax_nnx.is_node(x)] for each in skeletons]
        if not all(_is_value(x) for leaves in static[:2] for x in leaves):
            return call, None
        return call, (*kwargs, *(each.structure for each in skeletons), keys.of_value(static))

    def _jitted(self, call: Call, key: Hashable, method: str) -> Any:
        if not (slot := self._slot(key)):
            program = Program.of(call.trace())
            donated = wrapping.donated_inputs(program)
            places = [i for i, var in enumerate(program.inputs) if var in donated]
            slot.append(
                jax.jit(lambda *xs: tracing.split(_current.get().run(*xs)), donate_argnums=places)
            )
        token = _current.set(call)
        try:
            return getattr(slot[0], method)(*call.arrays)
        finally:
            _current.reset(token)


def _is_value(x: Any) -> bool:
    """Whether two calls that are given it, or its equal, may be taken to be the same."""
    fixed = types.FunctionType | type | enum.Enum | np.ndarray
    if x is None or isinstance(x, fixed) or str(type(x).__module__).startswith("jax"):
        return True
    return type(x).__eq__ is not object.__eq__ and type(x).__hash__ is not None
