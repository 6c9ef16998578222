"""Predicts which equations XLA's CPU backend fuses into one loop, and where one should end."""

import math
from collections.abc import Collection, Iterator

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._core import sums
from jax_ascend_ops._programs.ir import kinds, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, shape_of, type_of, variables
from jax_ascend_ops._programs.ir.rewriting import Macro
from jax_ascend_ops._programs.substitute import operators
from jax_ascend_ops._programs.substitute.job import Job

# Kernels that wait for one another leave the processor idle, and a loop with dozens of them is
# not vectorised. In short loops the processor works on several vectors at once.
LONGEST_CHAIN = 2
# With fewer elements than this, starting another loop costs more than it saves.
SMALLEST_CUT = 1024
_VECTOR = 8  # Elements.
# These run element by element, and so would a kernel that was fused into them.
_SCALAR_LOOPS = lax.argmax_p, lax.argmin_p


_sum_p = Macro(sums.sum_p.name, lambda terms, **params: [sums.in_loop(terms, **params)])


def flatten_short_rows(program: Program, _: Job) -> Program:
    """Joins the last two axes of a kernel with several results, if a row cannot fill a vector."""
    return program.having(
        eqn.replace(params=eqn.params | {"flat": True})
        if eqn.primitive is operators.operator_p and eqn.outvars[1:] and _has_short_rows(eqn)
        else eqn
        for eqn in program.eqns
    )


def fuse_sums(program: Program, job: Job) -> Program:
    """Computes a sum in the loop of its terms, so that a kernel's results are not stored."""
    fused = set(_sums_to_fuse(program))
    widen = job.policy.mode != "portable"
    return program.having(
        eqn.replace(primitive=_sum_p, params={"axes": eqn.params["axes"], "widen": widen})
        if eqn in fused
        else eqn
        for eqn in program.eqns
    )


def cut_loops(program: Program, _: Job) -> Program:
    """Ends a loop after a chain of kernels, and ahead of `argmax` and `argmin`."""
    cuts, eqns = _cuts(program, _fusible(program)), []
    for eqn in program.eqns:
        if cuts.intersection(eqn.outvars):
            inner = [Var(var.aval) for var in eqn.outvars]
            eqns.append(eqn.replace(outvars=inner))
            eqn = eqn.replace(primitive=lax.optimization_barrier_p, invars=[*inner], params={})
        eqns.append(eqn)
    return program.having(eqns)


def holds_kernel(eqn: JaxprEqn) -> bool:
    return walking.holds(eqn, lambda inner: kinds.has(inner, Kind.KERNEL))


def has_kernels(program: Program) -> bool:
    return any(map(holds_kernel, program.live))


def must_stay_apart(program: Program, eqn: JaxprEqn) -> bool:
    """Whether a loop with several results would be slow here, and flattening could not help."""
    return _has_short_rows(eqn) and not _can_be_flattened(program, eqn)


def _fusible(program: Program) -> set[JaxprEqn]:
    """The kernels that store no result. Those with several results store them all."""
    return {eqn for eqn in operators.placed(program) if not eqn.outvars[1:]}


def ends(
    program: Program, kernels: Collection[JaxprEqn], cuts: Collection[Var] = ()
) -> dict[Var, Var]:
    """For each live variable, the result of the loop that computes it. That may be itself."""
    found: dict[Var, Var] = {}

    def end_by_way_of(user: JaxprEqn | None, var: Var) -> Var:
        return found[user.outvars[0]] if user and _is_step(user, var, kernels) else var

    for eqn in reversed(program.live):
        for var in eqn.outvars:
            reached = {end_by_way_of(user, var) for user in program.users[var]}
            found[var] = reached.pop() if len(reached) == 1 and var not in cuts else var
    return found


def _cuts(program: Program, kernels: Collection[JaxprEqn]) -> set[Var]:
    """The variables that should be stored, although XLA would fuse them into their users."""
    last = ends(program, kernels)
    chosen: set[Var] = set()
    depths: dict[Var, int] = {}  # How many kernels, one after another, a loop runs to get there.
    places = {eqn: i for i, eqn in enumerate(program.live)}

    def depth(var: Var) -> int:
        return 0 if var in chosen else depths.get(var, 0)

    def deepest(eqn: JaxprEqn) -> Var | None:
        return max(filter(depth, variables(eqn.invars)), key=depth, default=None)

    def measure(eqn: JaxprEqn) -> None:
        if eqn not in kernels and not kinds.has(eqn, Kind.ARITHMETIC | Kind.RESHAPE):
            return
        (result,), operand = eqn.outvars, deepest(eqn)
        stored = eqn in kernels and last[result] is result and len(program.users[result]) > 1
        depths[result] = 0 if stored else (depth(operand) if operand else 0) + (eqn in kernels)

    for place, eqn in enumerate(program.live):
        limit = LONGEST_CHAIN if eqn in kernels else 1 if eqn.primitive in _SCALAR_LOOPS else None
        while limit and (var := deepest(eqn)) and depth(var) >= limit and _is_large(var):
            # Move the cut back to a fork, if there is one. If the cut came after the fork, the
            # fork's other branch would keep growing.
            while (
                len(program.users[var]) == 1
                and program.source[var] not in kernels
                and (earlier := deepest(program.source[var]))
            ):
                var = earlier
            chosen.add(var)
            for later in program.live[places[program.source[var]] + 1 : place]:
                measure(later)
        measure(eqn)
    return chosen


def _sums_to_fuse(program: Program) -> Iterator[JaxprEqn]:
    """The sums that are the only use of a loop which runs a kernel, or reads one's result.

    In the second case XLA's library would store every broadcast that two sums have in common. It
    would also store the terms of a count, such as the one that a stable logsumexp takes.
    """
    fusible = _fusible(program)
    last = ends(program, fusible, cuts := _cuts(program, fusible))
    running = {last[eqn.outvars[0]] for eqn in fusible}
    reading = {
        last[user.outvars[0]]
        for eqn in operators.placed(program)
        for var in eqn.outvars
        for user in program.users[var]
        if user and _is_step(user, var, ())
    }
    for eqn in filter(sums.can_replace, program.live):
        (terms,) = eqn.invars
        if isinstance(terms, Var) and terms not in cuts and program.users[terms] == {eqn}:
            along_rows = type_of(terms).ndim - 1 in eqn.params["axes"]
            if terms in running or (terms in reading and along_rows):
                yield eqn
        source = program.source_of(terms)
        if fusible and source and source.primitive is lax.convert_element_type_p:
            counts = type_of(source.invars[0]).dtype == bool
            yield from [eqn] * (counts and type_of(terms).ndim - 1 in eqn.params["axes"])


def _has_short_rows(eqn: JaxprEqn) -> bool:
    """Whether the last axis cannot fill a vector, which slows a loop with several results."""
    shape = shape_of(var := eqn.outvars[0])
    static = len(shape) > 1 and all(isinstance(n, int) for n in shape)
    return static and 1 < shape[-1] < _VECTOR and _is_large(var)


def _can_be_flattened(program: Program, eqn: JaxprEqn) -> bool:
    """Whether the loop that ends here reads only scalars and whole arrays, in their own order."""
    result = type_of(eqn.outvars[0])
    waiting, seen = variables(eqn.invars), set()
    while waiting:
        var = waiting.pop()
        if var in seen or math.prod(type_of(var).shape) == 1:
            continue
        seen.add(var)
        if type_of(var).shape != result.shape:
            return False
        if (source := program.source.get(var)) and source.primitive is not lax.dot_general_p:
            if not kinds.has(source, Kind.ARITHMETIC | Kind.BROADCAST):
                return False
            waiting += variables(source.invars)
    return not any(result.sharding.spec)


def _is_step(eqn: JaxprEqn, operand: Var, kernels: Collection[JaxprEqn]) -> bool:
    """Whether `eqn` uses each element of `operand` once, where it stands."""
    in_place = eqn in kernels or kinds.has(eqn, Kind.ARITHMETIC)
    return in_place and type_of(eqn.outvars[0]).shape == type_of(operand).shape


def _is_large(var: Var) -> bool:
    size = math.prod(type_of(var).shape)
    return not isinstance(size, int) or size >= SMALLEST_CUT  # A symbolic size may be any.
