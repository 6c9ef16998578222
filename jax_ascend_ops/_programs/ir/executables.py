"""Runs a program outside `jit`. Programs that differ only in their constants compile once."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, Var, primitives

from jax_ascend_ops._core import promotion
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import flattening, keys, kinds, tracing, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_real, type_of

_MOST_KEPT = 512
_TAKES_ANY_NUMBER = Kind.ELEMENTWISE | Kind.BROADCAST | Kind.CALL | Kind.CONTROL


@dataclasses.dataclass(frozen=True)
class _Request:
    key: Hashable
    donated: tuple[int, ...]
    options: tuple[Any, ...]
    closed: Any = dataclasses.field(compare=False)


@functools.lru_cache(_MOST_KEPT)
def _jitted(request: _Request) -> Callable[..., Any]:
    def wrapped(*arrays: Any) -> list[Any]:
        return jaxprs.evaluate(request.closed, arrays)

    options = dict(request.options) or None
    return jax.jit(wrapped, donate_argnums=request.donated, compiler_options=options)


def prepared(
    closed: Any, donated: tuple[int, ...], options: tuple[Any, ...]
) -> Callable[..., Sequence[Any]]:
    """A function that runs the jaxpr, donating these arguments, with these compiler options."""
    flat = flattening.flatten(closed, _hides_arrays).pruned()
    program, literals = _with_literals_as_inputs(flat)
    count, weak = len(flat.inputs), [type_of(x).weak_type for x in literals]

    def run(*arrays: Any) -> list[Any]:
        given, numbers = arrays[: count + len(flat.consts)], arrays[count + len(flat.consts) :]
        numbers = tuple(
            promotion.weakened(x) if w else x for x, w in zip(numbers, weak, strict=True)
        )
        consts = dict(zip(flat.consts, given[count:], strict=True))
        return dataclasses.replace(program, consts=consts)(*given[:count], *numbers)

    numbers = [np.asarray(x.val, type_of(x).dtype) for x in literals]
    values = jax.device_put([*flat.consts.values(), *numbers])
    opened = tracing.jaxpr_of(run, [*map(type_of, flat.inputs), *map(jax.typeof, values)])
    key = keys.of_jaxpr(opened)[:2], keys.of_value(opened.consts)
    jitted = _jitted(_Request(key, donated, options, opened))
    return lambda *operands: jitted(*operands, *values)


def _hides_arrays(eqn: JaxprEqn) -> bool:
    """Whether it is a `jit` that closes over an array, which would be compiled into the program."""

    def is_jit(eqn: JaxprEqn) -> bool:
        return eqn.primitive is primitives.jit_p and not flattening.places_arrays(eqn)

    return walking.holds(eqn, lambda e: is_jit(e) and bool(e.params["jaxpr"].consts), is_jit)


def _with_literals_as_inputs(program: Program) -> tuple[Program, list[Literal]]:
    """The program with a further input for each float, such as a learning rate, and those floats.

    JAX too compiles once for all of them when it runs one step at a time. An exponent stays, as XLA
    makes a product of a square.
    """
    literals: dict[Var, Literal] = {}

    def variable(atom: jaxprs.Atom) -> jaxprs.Atom:
        if isinstance(atom, Var) or not is_real(atom):
            return atom
        if jaxprs.is_64_bit(atom.aval) and not jax.enable_x64.value:
            return atom
        literals[var := Var(atom.aval)] = atom
        return var

    def lifted(eqn: JaxprEqn) -> JaxprEqn:
        if "composite" in eqn.params:
            body, inside = _with_literals_as_inputs(Program.of(eqn.params["jaxpr"]))
            eqn = eqn.replace(
                invars=[*eqn.invars, *inside], params=eqn.params | {"jaxpr": body.traced()}
            )
        elif not kinds.has(eqn, _TAKES_ANY_NUMBER):
            return eqn
        count = 1 if eqn.primitive is lax.pow_p else len(eqn.invars)
        return eqn.replace(invars=[*map(variable, eqn.invars[:count]), *eqn.invars[count:]])

    eqns = list(map(lifted, program.eqns))
    inputs = [*program.inputs, *literals]
    return Program(inputs, eqns, program.results, program.consts), list(literals.values())
