"""How each replaced equation is computed, given its neighbours."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops import _interop
from jax_ascend_ops._core import calls, promotion, sums
from jax_ascend_ops._core.definition import Operator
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
    plan: dict[JaxprEqn, Step] = {}
    if not kernels:
        return plan

    def apply(operator: Operator, eqn: JaxprEqn, read: Read) -> Any:
        aval = graph.type_of(eqn.outvars[0])
        operands = [lax.convert_element_type(read(x), aval.dtype) for x in eqn.invars]
        results = jax.tree.leaves(calls.call(operator, policy.mode, None, *operands))
        return [promotion.weakened(y) if aval.weak_type else y for y in results]

    ends = loops.ends(program, kernels, cuts=set())
    fused = {eqn for eqn in program.live if eqn in kernels}
    for joint, eqns in sharing.groups(program, kernels, policy.mode):
        if len({ends[eqn.outvars[0]] for eqn in eqns}) == 1:
            kernels.update({eqn: sharing.part(joint, i) for i, eqn in enumerate(eqns)})
        else:
            once = functools.cache(functools.partial(apply, joint, eqns[0]))
            plan.update({eqn: functools.partial(_picked, once, i) for i, eqn in enumerate(eqns)})
            fused.difference_update(eqns)
    for eqn, operator in kernels.items():
        plan.setdefault(eqn, functools.partial(apply, operator, eqn))

    # The rest steers XLA's CPU backend, by primitives that Pallas and `jet` do not know.
    if jax.default_backend() == "cpu" and not _interop.special_bind():
        cuts = loops.cuts(program, fused)
        plan.update({eqn: functools.partial(_summed, eqn) for eqn in _sums(program, fused, cuts)})
        for eqn in map(program.source.__getitem__, cuts):
            plan[eqn] = functools.partial(_stored, plan.get(eqn, functools.partial(_plain, eqn)))
    return plan


def _sums(program: Graph, kernels: set[JaxprEqn], cuts: set[Var]) -> list[JaxprEqn]:
    """The sums that are the only use of a loop which holds a kernel."""
    ends = loops.ends(program, kernels, cuts)
    held = {ends[eqn.outvars[0]] for eqn in kernels} - cuts
    return [
        eqn
        for eqn in program.live
        if sums.can_replace(eqn)
        and isinstance(terms := eqn.invars[0], Var)
        and terms in held
        and program.users[terms] == {eqn}
    ]


def _plain(eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    return graph.bind(eqn, [read(x) for x in eqn.invars])


def _picked(step: Step, index: int, read: Read) -> Sequence[Array]:
    return [step(read)[index]]


def _summed(eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    return [sums.in_loop(read(eqn.invars[0]), eqn.params["axes"])]


def _stored(step: Step, read: Read) -> Sequence[Array]:
    return lax.optimization_barrier(step(read))
