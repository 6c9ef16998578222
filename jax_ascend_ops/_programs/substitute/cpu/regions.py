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
from jax_ascend_ops._programs.ir import blocks, flattening, kinds, positions, walking
from jax_ascend_ops._programs.ir.composite import Composite, Target
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, has_state, is_unreduced, variables
from jax_ascend_ops._programs.substitute import policy, readers
from jax_ascend_ops._programs.substitute.cpu import contraction, loops
from jax_ascend_ops._programs.substitute.job import Job
from jax_ascend_ops._programs.substitute.policy import Policy

# A body that holds one of these could not be computed again, or written out.
_UNSUITED = Kind.CONTROL | Kind.FOREIGN | Kind.INERT | Kind.COLLECTIVE


@dataclasses.dataclass(frozen=True)
class _Region(Composite):
    """With a policy, it holds the stretches that the user may have chosen."""

    policy: Policy | None = None
    name = "ascend_reduction"
    recomputes = True

    def lower(self, closed: Any, operands: Sequence[Any], target: Target) -> Sequence[Any]:
        if not target.is_one_cpu:  # A slice of a sharded array would be gathered first.
            return jaxprs.evaluate(closed, operands)
        flat = flattening.flatten(closed, flattening.is_mere_call)
        sizes = self.policy.block_size if self.policy else lambda _: blocks.BLOCK
        searches = not self.policy or self.policy.allows(policy.ARGMAX)
        # A derivative may have added a comparison.
        guarded = contraction.with_rounded_products(flat)
        program = blocks.with_loops(guarded, sizes, searches)
        if program is guarded and not loops.has_kernels(flat):
            program = flat
        if self.policy:  # The other reductions are treated as by default.
            program = defer_reductions(
                program, Job(dataclasses.replace(self.policy, blocks=()), ())
            )
        return jaxprs.evaluate(closed, operands) if program is flat else program(*operands)


def defer_stretches(program: Program, job: Job) -> Program:
    """With `blocks`, puts each run of plain steps into a region, where stretches are then sought.

    A step joins the latest run that it can, so that a draw or a print divides as little as may be.
    """
    if not job.policy.blocks:
        return program
    eqns, waiting = list[JaxprEqn](), dict[JaxprEqn, None]()

    def add(run: Sequence[JaxprEqn]) -> None:
        inside, made = set(run), [var for eqn in run for var in eqn.outvars]
        if not any(
            walking.holds(e, lambda e: kinds.has(e, Kind.REDUCTION | Kind.BILINEAR)) for e in run
        ):
            eqns.extend(run)
            return
        # As in `defer_reductions`, the steps also stay where they stand.
        fresh = {var: Var(var.aval) for var in made}
        copies = Program.part(run, []).renamed(lambda var: fresh.get(var, var)).eqns
        eqns.extend(eqn.replace(outvars=[fresh[var] for var in eqn.outvars]) for eqn in copies)
        read = [var for var in made if program.users[var] - inside]
        with run[-1].ctx.manager:
            eqns.append(_Region(policy=job.policy).equation(Program.part(run, read), read))

    for eqn in program.live:
        if not walking.holds(eqn, _is_unsuited, lambda e: kinds.has(e, Kind.CALL)):
            waiting[eqn] = None
            continue
        needed = set(program.upstream(eqn.invars, waiting.__contains__).values())
        add([each for each in waiting if each in needed])
        waiting = dict.fromkeys(each for each in waiting if each not in needed)
        eqns.append(eqn)
    add(list(waiting))
    return program.having(eqns)


def _is_unsuited(eqn: JaxprEqn) -> bool:
    """A `checkpoint` is too, since XLA would merge its steps with their copies once it is gone."""
    title, atoms = kinds.title(eqn).lower(), (*eqn.invars, *eqn.outvars)
    if has_state(eqn) or any(map(is_unreduced, atoms)) or kinds.has(eqn, _UNSUITED):
        return True
    if kinds.has(eqn, Kind.CALL):
        keeps = any(word in title for word in ("vjp", "remat", "checkpoint"))
        return keeps or not flattening.is_mere_call(eqn)
    return not kinds.of(eqn)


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

    if job.policy.blocks:
        return program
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
                _Region()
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
