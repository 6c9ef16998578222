"""How each replaced equation is computed, given its neighbours."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import jax
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import calls, interop, promotion, sums
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._core.primitive import kernel_p
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Read, Step
from jax_ascend_ops._programs import (
    contraction,
    deferred,
    graph,
    loops,
    merging,
    regions,
    saturation,
    sharing,
)
from jax_ascend_ops._programs.graph import Graph
from jax_ascend_ops._programs.policy import Policy
from jax_ascend_ops._programs.saturation import Use


def steps(
    program: Graph, policy: Policy, use: Use, usual: Callable[[JaxprEqn, Use], Step]
) -> dict[JaxprEqn, Step]:
    """A step for every equation, in a program whose results have this `use`.

    `usual` gives the step of an equation that is not replaced, from the use of its own results.
    """
    uses, declined = saturation.uses(program, use), policy.declined(program)
    left = declined | merging.merged(program, policy.mode)
    plan: dict[JaxprEqn, Step] = {}
    kernels = {}
    for eqn in program.eqns:
        later = saturation.of(eqn, uses)
        if (operator := policy.operator_for(eqn)) and policy.replaces(eqn) and eqn not in left:
            kernels[eqn] = operator
            if later is Use.COMPLEMENT and eqn.primitive is operator.stands_for:
                operator = saturation.with_cancelling_slope(operator)
            plan[eqn] = functools.partial(_applied, operator, policy.mode, eqn)
        else:
            plan[eqn] = usual(eqn, later)

    # Steering XLA's CPU backend takes primitives that Pallas and `jet` do not know.
    steer = jax.default_backend() == "cpu" and not interop.special_bind()
    fusible = _share(plan, program, kernels, policy, steer)
    if steer:
        _steer(plan, program, kernels, fusible, declined, policy)
    return plan


def _share(
    plan: dict[JaxprEqn, Step],
    program: Graph,
    kernels: Mapping[JaxprEqn, Operator],
    policy: Policy,
    steer: bool,
) -> set[JaxprEqn]:
    """Lets sines and cosines share their work. Returns the kernels that store no result."""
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
    return fusible


def _steer(
    plan: dict[JaxprEqn, Step],
    program: Graph,
    kernels: Collection[JaxprEqn],
    fusible: Collection[JaxprEqn],
    declined: Collection[JaxprEqn],
    policy: Policy,
) -> None:
    """Chooses where XLA's CPU loops end, what they may contract, and what may run in blocks."""

    def is_kernel(eqn: JaxprEqn) -> bool:
        return eqn.primitive is kernel_p or (policy.replaces(eqn) and eqn not in declined)

    if not any(graph.holds(eqn, is_kernel) for eqn in program.live):
        return
    cuts = loops.cuts(program, fusible)
    for eqn in loops.sums_to_fuse(program, kernels, fusible, cuts):
        plan[eqn] = functools.partial(_summed, eqn, policy.mode)
    for eqn in contraction.at_risk(program, is_kernel):
        plan[eqn] = contraction.guarded(program, eqn, plan[eqn])
    for eqn in map(program.source.__getitem__, cuts):
        plan[eqn] = functools.partial(_stored, plan[eqn])
    for region in regions.find(program, is_kernel, neighbours=policy.stabilizes):
        plan[region[-1]] = functools.partial(_deferred, {eqn: plan[eqn] for eqn in region})


def _applied(operator: Operator, mode: Mode, eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    weak = graph.type_of(eqn.outvars[0]).weak_type
    operands = [lax.convert_element_type(read(x), graph.type_of(x).dtype) for x in eqn.invars]
    results = jax.tree.leaves(calls.planned_call(operator, mode, *operands))
    return [promotion.weakened(y) if weak else y for y in results]


def _flattened(operator: Operator, mode: Mode, eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    shape = graph.type_of(eqn.outvars[0]).shape
    results = _applied(operator, mode, eqn, lambda x: read(x).reshape(*shape[:-2], -1))
    return [y.reshape(shape) for y in results]


def _picked(step: Step, index: int, read: Read) -> Sequence[Array]:
    return [step(read)[index]]


def _summed(eqn: JaxprEqn, mode: Mode, read: Read) -> Sequence[Array]:
    return [sums.in_loop(read(eqn.invars[0]), eqn.params["axes"], widen=mode != "portable")]


def _deferred(region: Mapping[JaxprEqn, Step], read: Read) -> Sequence[Array]:
    """A reduction, from the inputs of its region.

    The region's steps also run where they stand. Only `checkify` and `jax_debug_nans` read those
    copies, and need them because they cannot see into the primitive.
    """
    *_, last = region
    made = {var for eqn in region for var in eqn.outvars}
    read_here = (var for eqn in region for var in graph.variables(eqn.invars))
    inputs = [var for var in dict.fromkeys(read_here) if var not in made]

    def body(*values: Array) -> list[Array]:
        inside = jaxprs.run(region, dict(zip(inputs, values, strict=True)), region)
        return list(map(inside, last.outvars))

    region[last](read)
    return deferred.call(body, *map(read, inputs))


def _stored(step: Step, read: Read) -> Sequence[Array]:
    return lax.optimization_barrier(step(read))
