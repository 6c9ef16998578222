"""Completes at once each sum that a program leaves unreduced, as its parts depend on the mesh."""

import functools
from collections.abc import Sequence
from typing import Any

from jax.extend.core import JaxprEqn
from jax.sharding import NamedSharding, PartitionSpec

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import flattening, kinds, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_unreduced
from jax_ascend_ops._programs.ir.rewriting import Descent


def are_in(eqn: JaxprEqn) -> bool:
    return any(map(is_unreduced, (*eqn.invars, *eqn.outvars)))


def complete_sums(closed: Any, caller: Any = None) -> Program:
    """The program with no unreduced value, unless one enters or leaves it or a body in it."""
    descent = Descent(complete_sums, are_in, lambda eqn: kinds.has(eqn, Kind.CALL | Kind.CONTROL))
    if not any(map(descent.reaches, closed.eqns)):
        return Program.of(closed)
    program = flattening.flatten(closed, caller=caller)
    ends = *program.inputs, *program.consts, *program.results
    if any(map(is_unreduced, ends)) or any(are_in(e) and walking.bodies(e) for e in program.eqns):
        return program
    steps = {eqn: functools.partial(_completed, eqn) for eqn in filter(are_in, program.eqns)}
    whole = program.with_consts_as_inputs()
    new = Program.of(whole.traced(descent.steps(program) | steps))
    names = dict(zip(new.inputs, whole.inputs, strict=True))
    new = new.renamed(lambda var: names.get(var, var))
    return Program(program.inputs, new.eqns, new.results, {**program.consts, **new.consts})


def _completed(eqn: JaxprEqn, read: jaxprs.Read) -> Sequence[Any]:
    def whole(x: Any) -> Any:
        if not isinstance(x, NamedSharding):
            return x
        return x.update(spec=PartitionSpec(*x.spec.partitions))

    params = {name: whole(value) for name, value in eqn.params.items()}
    return jaxprs.as_written(eqn.replace(params=params), read)
