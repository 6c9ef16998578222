"""Runs a jaxpr's equations, some of them in another way. Every rewrite of a program uses this."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util
from jax.extend.core import JaxprEqn, Literal, Var

Atom = Var | Literal
# Gives the value of a literal, or of a variable that has been computed.
Read = Callable[[Atom], Any]
# Gives one equation's results.
Step = Callable[[Read], Sequence[Any]]

_64_BITS = frozenset({np.int64, np.uint64, np.float64, np.complex128})


def opened(jaxpr: Any) -> core.Jaxpr:
    """The jaxpr itself. On jax 0.10 a closed jaxpr is a separate type, which holds one."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
    """Applies an equation's primitive, with its parameters, to these operands."""
    results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return results if eqn.primitive.multiple_results else [results]


def as_written(eqn: JaxprEqn, read: Read) -> Sequence[Any]:
    """The step that runs an equation unchanged."""
    return bind(eqn, [read(x) for x in eqn.invars])


def is_64_bit(aval: Any) -> bool:
    return getattr(getattr(aval, "dtype", None), "type", None) in _64_BITS


def inputs(closed: Any, arguments: Sequence[Any]) -> dict[Var, Any]:
    """The values of a jaxpr's constants and arguments."""
    jaxpr = opened(closed)
    values = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
    return values | dict(zip(jaxpr.invars, arguments, strict=True))


def run(eqns: Iterable[JaxprEqn], values: dict[Var, Any], steps: Mapping[JaxprEqn, Step]) -> Read:
    """Adds each equation's results to `values`, by its entry in `steps` if it has one.

    An equation runs in the context in which it was traced. A jaxpr does not record a block of
    `jax.enable_x64`, so that is on wherever an equation holds a 64-bit type.
    """

    def read(atom: Atom) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for eqn in eqns:
        stack = source_info_util.current_name_stack() + eqn.source_info.name_stack
        wide = any(is_64_bit(x.aval) for x in (*eqn.invars, *eqn.outvars))
        with (
            source_info_util.user_context(eqn.source_info.traceback, name_stack=stack),
            eqn.ctx.manager,
            jax.enable_x64(jax.enable_x64.value or wide),
        ):
            results = steps.get(eqn, functools.partial(as_written, eqn))(read)
        values.update(zip(eqn.outvars, results, strict=True))
    return read


def evaluate(
    closed: Any, arguments: Sequence[Any], steps: Mapping[JaxprEqn, Step] | None = None
) -> list[Any]:
    """A whole jaxpr's results."""
    jaxpr = opened(closed)
    return list(map(run(jaxpr.eqns, inputs(closed, arguments), steps or {}), jaxpr.outvars))
