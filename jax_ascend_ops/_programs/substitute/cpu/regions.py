"""Keeps each reduction together with the steps before it, whose results XLA would never store.

XLA's CPU backend feeds its own functions into a reduction without storing them, but stores our
kernels' results first. A large reduction must therefore run in blocks. Only when it is lowered is
its size known, since `vmap` may yet multiply it. Where nothing runs in blocks, XLA merges the
copies of a step that several regions hold.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import blocks, flattening, kinds, positions
from jax_ascend_ops._programs.ir.composite import Composite, Target
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, variables
from jax_ascend_ops._programs.substitute import policy, readers
from jax_ascend_ops._programs.substitute.cpu import contraction, loops
from jax_ascend_ops._programs.substitute.job import Job


@dataclasses.dataclass(frozen=True)
class _Reduction(Composite):
    name = "ascend_reduction"
    recomputes = True

    def lower(self, closed: Any, operands: Sequence[Any], target: Target) -> Sequence[Any]:
        if not target.is_one_cpu:  # A slice of a sharded array would be gathered first.
            return jaxprs.evaluate(closed, operands)
        flat = flattening.flatten(closed, flattening.is_mere_call)
        guarded = contraction.round_products(flat)  # A derivative may have added a comparison.
        if blocks.are_needed(flat) or any(map(positions.gains, flat.eqns)):
            closed = closed if guarded is flat else guarded.traced()
            return blocks.evaluate(flattening.flatten(closed, flattening.is_mere_call), operands)
        return jaxprs.evaluate(closed, operands) if guarded is flat else guarded(*operands)


def defer_reductions(program: Program, job: Job) -> Program:
    """Gives each `argmax`, and each reduction that runs a kernel, a copy of the steps before it.

    The steps also stay where they stand. Only `checkify` and `jax_debug_nans` read those, and need
    them because they cannot see into a composite.

    Under `stabilize`, so does each reduction that shares a step with such a one. A stable logsumexp
    reduces its operand three times, and XLA would store it for the two that run no kernel.
    """

    def gains(eqn: JaxprEqn) -> bool:
        searches = job.policy.allows(policy.ARGMAX) and positions.is_search(eqn)
        return searches or loops.holds_kernel(eqn)

    regions = list(_regions(program)) if any(map(gains, program.live)) else []
    running = [region for region in regions if any(map(gains, region))]
    if job.policy.stabilizes:
        shared = {eqn for region in running for eqn in region}
        running = [region for region in regions if shared.intersection(region)]
    bodies = {region[-1]: Program.part(region, region[-1].outvars) for region in running}
    eqns = []
    for eqn in program.eqns:
        if body := bodies.get(eqn):
            eqns.append(eqn.replace(outvars=[Var(var.aval) for var in eqn.outvars]))
            eqn = (
                _Reduction()
                .equation(body, eqn.outvars)
                .replace(source_info=eqn.source_info, ctx=eqn.ctx)
            )
        eqns.append(eqn)
    return program.having(eqns)


def _regions(program: Program) -> Iterator[list[JaxprEqn]]:
    """Each region, as equations in order, of which the reduction is last."""
    reached = readers.of(program)
    spread = _made_by_broadcasting(program)
    places = {eqn: i for i, eqn in enumerate(program.live)}
    for last in program.live:
        if reached.get(last) != {last}:
            continue
        region, waiting = {last}, [last]
        while waiting:
            for var in variables(waiting.pop().invars):
                eqn = program.source.get(var)
                if eqn and eqn not in region and (last in reached.get(eqn, ()) or eqn in spread):
                    region.add(eqn)
                    waiting.append(eqn)
        yield sorted(region, key=places.__getitem__)


def _made_by_broadcasting(program: Program) -> set[JaxprEqn]:
    """Cheap steps on smaller arrays, such as x[:, None] - x, which XLA repeats for each reader."""
    found: set[JaxprEqn] = set()
    for eqn in program.live:
        if (kinds.has(eqn, Kind.ARITHMETIC) or readers.rearranges(eqn)) and all(
            readers.expands(eqn, var) or program.source.get(var) in found
            for var in variables(eqn.invars)
        ):
            found.add(eqn)
    return found
