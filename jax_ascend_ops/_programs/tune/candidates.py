"""The call that is being tuned: how to compile it under a choice, and how to run that."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jax_ascend_ops._programs.calling import arguments, wrapping
from jax_ascend_ops._programs.calling.arguments import Call
from jax_ascend_ops._programs.ir.program import Program
from jax_ascend_ops._programs.tune import tuned
from jax_ascend_ops._programs.tune.choices import Choice
from jax_ascend_ops._programs.tune.timing import Run


class Candidates:
    """A function with its arguments, and the options for `jax.jit`.

    Attributes:
      jitted: Whether `jax.jit` can take the call. If not, as with a string argument or a Flax NNX
        model, a `FilteredJit` takes its place.
      options: Those given, and any donation that the function makes itself.
      closed: The plain program, which runs on `arrays`.
    """

    def __init__(
        self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: dict[str, Any]
    ) -> None:
        self._fn, self.options = fn, options
        self._args, self._kwargs = args, kwargs
        written, arrays = arguments.with_values("tune", fn, args, kwargs)
        donated = wrapping.donated_inputs(program := Program.of(written))
        self._donated = [i for i, var in enumerate(program.inputs) if var in donated]
        self.jitted = self._suits_jit()
        self.closed, self.arrays = written, arrays
        if self.jitted:
            if not options.keys() & {"donate_argnums", "donate_argnames"}:
                self.options = options | self._donation()
            self._args, self._kwargs = jax.tree.map(_on_device, (args, kwargs))
            plain = self._nested(fn)
            self.closed, self.arrays = arguments.with_values("tune", plain, args, kwargs)
        found = *self.arrays, *self.closed.consts
        self._references = [x for x in found if isinstance(x, jax.Ref)]
        self._initial = [reference[...] for reference in self._references]

    def _suits_jit(self) -> bool:
        call = Call(self._fn, self._args, self._kwargs, traces_weights=True)
        call.find_state()
        if self.options and call.state:
            raise ValueError(
                f"tune cannot pass {min(self.options)} to jax.jit, which would lose the state of a "
                "Flax NNX object; tune nnx.jit(fn) with that option, or use the report's code"
            )
        if not self.options and (call.state or call.weights):
            return False
        try:
            self._nested(self._fn).trace(*self._args, **self._kwargs)
        except Exception:  # Code that needs a value may fail in any way on a tracer.
            if self.options:
                raise
            return False
        return True

    def _donation(self) -> dict[str, Any]:
        """The options by which an outer `jit` donates the arguments that an inner one does."""
        arrays = Call(self._fn, self._args, self._kwargs).arrays
        given = {id(arrays[i]) for i in self._donated}

        def is_given(tree: Any) -> bool:
            return bool(found := set(map(id, jax.tree.leaves(tree)))) and found <= given

        options = {
            "donate_argnums": tuple(i for i, x in enumerate(self._args) if is_given(x)),
            "donate_argnames": tuple(name for name, x in self._kwargs.items() if is_given(x)),
        }
        return {name: value for name, value in options.items() if value}

    def _nested(self, fn: Callable[..., Any]) -> Any:
        """A `jit` that can stand inside another."""
        return jax.jit(fn, **{k: x for k, x in self.options.items() if k != "compiler_options"})

    def functions(self, choice: Choice) -> tuple[Any, Any]:
        """What the user calls, and what stands in for it inside a `jit`."""
        if not self.jitted:
            return (tuned.FilteredJit(self._fn, choice.wrapped, self._takes_traced_floats),) * 2
        fn, options = choice.wrapped(self._fn), choice.options(self.options)
        nested = self._nested(fn)
        return jax.jit(fn, **options) if options.get("compiler_options") else nested, nested

    @functools.cached_property
    def _takes_traced_floats(self) -> bool:
        try:
            trial = tuned.FilteredJit(self._fn, lambda fn: fn, floats=True)
            trial.prepared(self._args, self._kwargs)[0].trace()
        except Exception:
            return False
        return True

    def program(self, wrap: Callable[[Any], Any]) -> Any:
        """The closed jaxpr of the call, with the function wrapped in this way."""
        fn = self._nested(wrap(self._fn)) if self.jitted else wrap(self._fn)
        return Call(fn, self._args, self._kwargs).trace()

    def run(self, choice: Choice, function: Any) -> Run:
        """One call, which changes no Python object, and is given copies of what it may donate."""
        if self.jitted:
            args, kwargs = self._args, self._kwargs
            donates = bool(self.options.keys() & {"donate_argnums", "donate_argnames"})
        else:
            closed = self.program(choice.wrapped)
            whole = Program.of(closed).with_consts_as_inputs()
            places = [len(closed.consts) + i for i in self._donated]
            function, donates = jax.jit(whole.__call__, donate_argnums=places), bool(places)
            args, kwargs = jax.tree.map(_on_device, [*closed.consts, *self.arrays]), {}

        def run() -> tuple[Any, float]:
            given = jax.tree.map(_copied, (args, kwargs)) if donates else (args, kwargs)
            began = time.perf_counter()
            results = jax.block_until_ready(function(*given[0], **given[1]))
            return results, time.perf_counter() - began

        return run

    def restore(self) -> None:
        for reference, value in zip(self._references, self._initial, strict=True):
            reference[...] = value

    def outcome(self, run: Run) -> list[jax.Array]:
        """The results and the final state of one call, from the initial state."""
        self.restore()
        return [*jax.tree.leaves(run()[0]), *(each[...] for each in self._references)]


def _on_device(x: Any) -> Any:
    return jax.device_put(x) if isinstance(x, np.ndarray) else x


def _copied(x: Any) -> Any:
    return x.copy().block_until_ready() if isinstance(x, jax.Array) else x
