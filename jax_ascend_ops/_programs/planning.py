"""How each replaced equation is computed, given its neighbours."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import calls, interop, promotion, sums
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._programs import graph, loops, sharing
from jax_ascend_ops._programs.graph import Atom, Graph
from jax_ascend_ops._programs.interpreter import Step
from jax_ascend_ops._programs.policy import Policy

Read = Callable[[Atom], Any]


def steps(program: Graph, policy: Policy) -> dict[JaxprEqn, Step]:
    kernels = {
        eqn: operator
        for eqn in program.eqns
        if (operator := policy.operator_for(eqn)) and policy.replaces(eqn)
    }
    if not kernels:
        return {}
    # Steering XLA's CPU backend takes primitives that Pallas and `jet` do not know.
    steer = jax.default_backend() == "cpu" and not interop.special_bind()
    plan: dict[JaxprEqn, Step] = {
        eqn: functools.partial(_applied, operator, policy.mode, eqn)
        for eqn, operator in kernels.items()
    }

    ends = loops.ends(program, kernels, cuts=set())
    fusible = set(kernels).intersection(program.live)
    for joint, eqns in sharing.groups(program, kernels, policy.mode):
        first = eqns[0]
        if len({ends[eqn.outvars[0]] for eqn in eqns}) == 1:
            for i, eqn in enumerate(eqns):
                plan[eqn] = functools.partial(_applied, sharing.part(joint, i), policy.mode, eqn)
            continue
        flat = steer and loops.has_short_rows(first.outvars[0])
        if not flat or loops.can_be_flattened(program, first):
            once = functools.cache(
                functools.partial(_flattened if flat else _applied, joint, policy.mode, first)
            )
            plan.update({eqn: functools.partial(_picked, once, i) for i, eqn in enumerate(eqns)})
            fusible.difference_update(eqns)

    if steer:
        cuts = loops.cuts(program, fusible)
        for eqn in loops.sums_to_fuse(program, kernels, fusible, cuts):
            plan[eqn] = functools.partial(_summed, eqn)
        for eqn in map(program.source.__getitem__, cuts):
            plan[eqn] = functools.partial(_stored, plan.get(eqn, functools.partial(_plain, eqn)))
    return plan


def _applied(operator: Operator, mode: Mode, eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    weak = graph.type_of(eqn.outvars[0]).weak_type
    operands = [lax.convert_element_type(read(x), graph.type_of(x).dtype) for x in eqn.invars]
    results = jax.tree.leaves(calls.planned_call(operator, mode, *operands))
    return [promotion.weakened(y) if weak else y for y in results]


def _flattened(operator: Operator, mode: Mode, eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    shape = graph.type_of(eqn.outvars[0]).shape
    results = _applied(operator, mode, eqn, lambda x: read(x).reshape(*shape[:-2], -1))
    return [y.reshape(shape) for y in results]


def _plain(eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    return graph.bind(eqn, [read(x) for x in eqn.invars])


def _picked(step: Step, index: int, read: Read) -> Sequence[Array]:
    return [step(read)[index]]


def _summed(eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    return [sums.in_loop(read(eqn.invars[0]), eqn.params["axes"])]


def _stored(step: Step, read: Read) -> Sequence[Array]:
    return lax.optimization_barrier(step(read))
