"""From a Python call to a jaxpr: the one way in which every wrapper takes its arguments."""

import contextvars
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import ClosedJaxpr

from jax_ascend_ops._core import interop
from jax_ascend_ops._programs.calling import side_effects, trace_cache
from jax_ascend_ops._programs.calling.arguments import TREATMENTS, Call, name_of
from jax_ascend_ops._programs.calling.skeleton import Skeleton as Skeleton
from jax_ascend_ops._programs.calling.skeleton import split as split
from jax_ascend_ops._programs.calling.trace_cache import Signature, TraceCache

_T = TypeVar("_T")

# Takes a pure function, a call's skeleton and its arrays, and gives the function's result.
Transformation = Callable[[Callable[..., Any], Skeleton, Sequence[Any]], Any]

# The call that a jitted program is traced for. If it were passed as an argument, JAX's caches would
# keep it alive.
_current_call: contextvars.ContextVar[Call] = contextvars.ContextVar("current_call")

# Errors that another treatment of the arguments would not cure.
_FINAL_ERRORS = side_effects.SideEffectError, FloatingPointError, jax.errors.JaxRuntimeError


def trace(
    fn: Callable[..., Any], call: Skeleton, arrays: Sequence[Any]
) -> tuple[ClosedJaxpr, Skeleton]:
    """`fn` as a jaxpr from arrays to arrays, and the rest of its result.

    `call` and `arrays` are the two halves of `(args, kwargs)`.
    """
    skeletons = []

    def flat(*arrays: Any) -> list[Any]:
        args, kwargs = call.filled(arrays)
        skeleton, results = split(fn(*args, **kwargs))
        skeletons.append(skeleton)
        return results

    flat.__name__ = flat.__qualname__ = name_of(fn)
    return jax.make_jaxpr(flat)(*arrays), skeletons[0]


def check_callable(user: str, fn: object) -> None:
    if not callable(fn):
        raise TypeError(f"{user} takes a function, not {type(fn).__name__}")


def with_arguments(
    run: Callable[[Callable[..., Any], Skeleton, Sequence[Any]], _T],
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> _T:
    """Gives `run`, such as `trace`, what a transformation would get for `fn(*args, **kwargs)`.

    Nothing is compiled or kept, and no state is written back.
    """

    def attempt(call: Call, signature: Signature) -> _T:
        call.read_state(signature.hidden, {})
        _check_floats(call)
        return _applied(run, call, call.arrays)

    return _first_that_traces(attempt, TraceCache(), fn, args, kwargs)[1]


def with_values(
    user: str, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[ClosedJaxpr, list[Any]]:
    """The program for `fn(*args, **kwargs)`, and the arrays on which to run it."""

    def traced(fn: Callable[..., Any], call: Skeleton, arrays: Sequence[Any]) -> Any:
        return trace(fn, call, arrays)[0], arrays

    closed, arrays = with_arguments(traced, fn, args, kwargs)
    if any(
        isinstance(x, jax.core.Tracer | jax.ShapeDtypeStruct) for x in (*arrays, *closed.consts)
    ):
        raise TypeError(
            f"{user} runs the function, so it needs arrays that have values; call it outside "
            "jit, grad and vmap, and pass it the transformed function"
        )
    return closed, [x if isinstance(x, jax.Array | jax.Ref) else jax.device_put(x) for x in arrays]


def holds_model(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether the call has weights or state that `jax.jit` would take for constants, or lose."""
    call = Call(fn, args, kwargs, TREATMENTS[0])
    call.read_state((), {})
    return call.treatment.weights or call.has_state


def transformed(fn: Callable[..., Any], transformation: Transformation) -> Callable[..., Any]:
    """`fn` under a hashable transformation, which runs once for each signature and state."""
    cache = trace_cache.cache_for(fn, transformation)
    attempt = functools.partial(_run_compiled, cache, transformation)

    @functools.wraps(fn, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call, (skeleton, results) = _first_that_traces(attempt, cache, fn, args, kwargs)
        return call.finished(skeleton.filled(results))

    return wrapper


def _first_that_traces(
    attempt: Callable[[Call, Signature], _T],
    cache: TraceCache,
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> tuple[Call, _T]:
    """Tries each treatment of the arguments in turn, from the one that traces most."""
    # Under Pallas and `jet` our operators are traced differently.
    context = interop.special_bind(), tuple(map(type, side_effects.numpyro_handlers()))
    tried = set()
    failed: list[Signature] = []
    for treatment in TREATMENTS:
        signature = None
        try:
            call = Call(fn, args, kwargs, treatment)
            treatment = call.treatment
            if treatment in tried:
                continue
            tried.add(treatment)
            signature = cache.signature(call, (treatment, context))
            if signature.needs_values:
                continue
            result = attempt(call, signature)
        except Exception as error:  # Code that needs a value may fail in any way on a tracer.
            if isinstance(error, _FINAL_ERRORS) or not any(treatment):
                raise
            failed += [signature] if signature else []
        else:
            for signature in failed:
                signature.needs_values = True
            return call, result
    raise AssertionError("the last treatment traces nothing that is optional")


def _check_floats(call: Call) -> None:
    if call.treatment.floats and call.snapshot.tests_for_float():
        raise TypeError("the function asks whether an argument is a Python float")


def _applied(run: Callable[..., _T], call: Call, arrays: Sequence[Any]) -> _T:
    calls = [call]

    def pure(*arrays: Any) -> Any:
        return calls[0].run_purely(*arrays)

    pure.__name__ = pure.__qualname__ = name_of(call.fn)
    skeleton = Skeleton(jax.tree.structure(((0,) * len(arrays), {})), (None,) * len(arrays))
    try:
        return run(pure, skeleton, list(arrays))
    finally:
        calls.clear()  # JAX may keep `pure`, which must not keep the arguments.


def _jitted(transformation: Transformation, name: str) -> Callable[..., Any]:
    def staged(*arrays: Any) -> tuple[Skeleton, list[Any]]:
        return split(_applied(transformation, _current_call.get(), arrays))

    staged.__name__ = staged.__qualname__ = name
    return jax.jit(staged)


def _run_compiled(
    cache: TraceCache, transformation: Transformation, call: Call, signature: Signature
) -> Any:
    state = call.read_state(signature.hidden, cache.ignored)
    program = known = signature.programs.get(state)
    if known is None:
        _check_floats(call)
        program = _jitted(transformation, name_of(call.fn))
    token = _current_call.set(call)
    try:
        result = program(*call.arrays)
    finally:
        _current_call.reset(token)
    if known is None or call.changes:
        _keep(program, cache, call, signature, state)
    return result


def _keep(program: Any, cache: TraceCache, call: Call, signature: Signature, state: Any) -> None:
    """Keeps a program for the state in which tracing has left the Python objects."""
    snapshot = call.snapshot
    if call.changes:
        if not cache.ignore(call.changes):
            return  # The function has set something up, and its next call may take another path.
        later = copy.copy(call)
        later.arrays = list(call.arrays)
        state, snapshot = later.read_state(signature.hidden, cache.ignored), later.snapshot
    if not snapshot.tracers():  # A program that closes over tracers must not outlive their trace.
        signature.programs.put(state, program, snapshot.identified)
