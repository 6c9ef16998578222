"""Makes a transformation of functions out of a rewrite of programs.

The function is traced at each call, so nothing is ever stale. What is kept is only what follows
from the traced program: its rewritten form, and outside `jit` its executable.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import time
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import jax
from jax.extend.core import JaxprEqn, Var, primitives

from jax_ascend_ops._core import interop
from jax_ascend_ops._jax import traces
from jax_ascend_ops._programs.calling.arguments import Call
from jax_ascend_ops._programs.ir import constants, keys, kinds
from jax_ascend_ops._programs.ir.composite import Composite
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, has_state, variables

_MOST_PROGRAMS = 32  # For each function.
_PATIENCE = 1.0  # The seconds that a function may spend on tracing again before it is told.
_DERIVATIVES = frozenset({"JVPTrace", "LinearizeTrace"})
# Under any other trace, the program is being staged out, or goes to a tool of another kind.
_EAGER = _DERIVATIVES | {"EvalTrace", "BatchTrace"}


class Rewrite(Protocol):
    """Takes a closed jaxpr to a program with the same inputs and constants. It is hashable."""

    @property
    def reads_constants(self) -> bool:
        """Whether the program depends on `constants.only_value` of what the jaxpr closes over."""

    def __call__(self, closed: Any) -> Program: ...


def transformed(fn: Callable[..., Any], rewrite: Callable[[], Rewrite]) -> Callable[..., Any]:
    """`fn` under the rewrite that `rewrite()` gives at the time of the call."""
    memory = _memory_of(fn)

    @functools.wraps(fn, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        began, call = time.perf_counter(), Call(fn, args, kwargs)
        closed, around = call.trace(), [type(trace).__name__ for trace in traces.current()]
        eager = _EAGER.issuperset(around)
        once = eager and sum(name in _DERIVATIVES for name in around) == 1
        key, operands = keys.of_jaxpr(closed, once), [*closed.consts, *call.arrays]
        rewritten = memory.rewritten(rewrite(), closed, key, call.name, transforms=len(around) > 1)
        if eager:
            memory.count(call.name, key, time.perf_counter() - began)
        return call.finish(call.outcome.filled(rewritten.run(operands, eager)))

    return wrapper


def donated_inputs(program: Program) -> set[Var]:
    """The variables that a `jit` in the program donates, and that nothing reads afterwards."""
    found: set[Var] = set()
    for eqn in program.eqns:
        found.difference_update(variables(eqn.invars))
        if eqn.primitive is primitives.jit_p:
            found.update(variables(itertools.compress(eqn.invars, eqn.params["donated_invars"])))
    return found.difference(variables(program.results)).difference(program.source)


class _Rewritten:
    """A rewritten program, whose first inputs stand for what the function closes over."""

    def __init__(self, rewrite: Rewrite, closed: Any, name: str) -> None:
        written, program = Program.of(closed), rewrite(closed)
        consts = {var: x for var, x in program.consts.items() if var not in written.consts}
        inputs = [*written.consts, *program.inputs]
        self._program = Program(inputs, program.eqns, program.results, consts)
        self._donated, self._name = donated_inputs(written), name
        own = (eqn.params.get("compiler_options_kvs", ()) for eqn in written.eqns)
        self._options = tuple(option for options in own for option in options)

    def run(self, operands: Sequence[Any], eager: bool) -> Sequence[Any]:
        try:
            if interop.special_bind() or (eager and jax.config.values["jax_disable_jit"]):
                return self._program(*operands)
            if not eager:
                return self._jitted(*operands)
            try:
                return self._grouped(*operands)
            except FloatingPointError:  # Run one step at a time, so that the faulty one raises.
                self._program(*operands)
                raise
        except FloatingPointError as error:
            # Under `jax_debug_nans` the cause holds the user's line, and `jit` would drop it.
            raise error.with_traceback((error.__cause__ or error).__traceback__) from None

    @functools.cached_property
    def _jitted(self) -> Callable[..., Any]:
        program = self._program

        def wrapped(*operands: Any) -> list[Any]:
            return program(*operands)

        wrapped.__name__ = wrapped.__qualname__ = self._name
        donated = [i for i, var in enumerate(program.inputs) if var in self._donated]
        return jax.jit(wrapped, donate_argnums=donated)

    @functools.cached_property
    def _grouped(self) -> Program:
        """The program with each run of pure equations as one composite, which is compiled.

        The other equations run alone, as they do in JAX outside `jit`.
        """
        program, eqns = self._program, list[JaxprEqn]()
        runs = [(pure, list(run)) for pure, run in itertools.groupby(program.live, _is_pure)]
        last = runs.pop()[1] if runs and runs[-1][0] else []
        for pure, run in runs:
            inside = set(run)
            read = [var for eqn in run for var in eqn.outvars if program.users[var] - inside]
            eqns += [Composite().equation(Program.part(run, read), read)] if pure else run
        body = Program.part(last, program.results)
        donated = tuple(i for i, var in enumerate(body.inputs) if var in self._donated)
        eqns.append(Composite(donated, self._options).equation(body))
        return dataclasses.replace(program, eqns=eqns, results=eqns[-1].outvars)


def _is_pure(eqn: JaxprEqn) -> bool:
    """A callback is not: each trace gives it a new closure, which would be compiled anew."""
    return not (has_state(eqn) or kinds.has(eqn, Kind.FOREIGN))


class _Memory:
    """The programs that one function has lately given, and the time spent on tracing them again."""

    def __init__(self) -> None:
        self._programs: collections.OrderedDict[Hashable, _Rewritten] = collections.OrderedDict()
        self._seen: set[int] = set()
        self._seconds = 0.0

    def rewritten(
        self, rewrite: Rewrite, closed: Any, key: keys.Key, name: str, transforms: bool
    ) -> _Rewritten:
        """If a transformation may follow, the program's derivative rules must be known as well."""
        if transforms and key.rules is None:
            return _Rewritten(rewrite, closed, name)
        known = [constants.only_value(x) for x in closed.consts if rewrite.reads_constants]
        context = jax.enable_x64.value, interop.special_bind(), keys.of_value(known)
        whole: Any = rewrite, context, key[: 3 if transforms else 2]
        found = self._programs.pop(whole, None) or _Rewritten(rewrite, closed, name)
        self._programs[whole] = found
        if len(self._programs) > _MOST_PROGRAMS:
            self._programs.popitem(last=False)
        return found

    def count(self, name: str, key: keys.Key, seconds: float) -> None:
        """Adds the time of a call outside `jit`, and warns once if it has become too much."""
        if (structure := hash(key.structure)) in self._seen:
            before, self._seconds = self._seconds, self._seconds + seconds
            if before < _PATIENCE <= self._seconds:
                warnings.warn(
                    f"{name} has spent a second on being traced again and again. A wrapped "
                    "function is traced at each call, as under jax.grad, so put jax.jit, nnx.jit "
                    "or eqx.filter_jit outside the wrapper",
                    stacklevel=3,
                )
        self._seen.add(structure)


# By the identity of each function that is still alive, so that to wrap it again loses nothing.
_memories: dict[int, _Memory] = {}


def _memory_of(fn: Callable[..., Any]) -> _Memory:
    if id(fn) not in _memories:
        with contextlib.suppress(TypeError):  # Not every callable takes a weak reference.
            weakref.finalize(fn, _memories.pop, id(fn), None)
            _memories[id(fn)] = _Memory()
    return _memories.get(id(fn)) or _Memory()
