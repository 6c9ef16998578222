"""Predicts which equations XLA's CPU backend fuses into one loop, and where one should end."""

import math
from collections.abc import Collection, Iterator

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._core import sums
from jax_ascend_ops._programs import elementwise, graph
from jax_ascend_ops._programs.graph import Graph

# Kernels that wait for one another leave the processor idle, and a loop with dozens of them is
# not vectorised. In short loops the processor works on several vectors at once.
LONGEST_CHAIN = 2
# With fewer elements than this, starting another loop costs more than it saves.
SMALLEST_CUT = 1024
_VECTOR = 8  # Elements.
# These run element by element, and so would a kernel that was fused into them.
_SCALAR_LOOPS = lax.argmax_p, lax.argmin_p


def ends(program: Graph, kernels: Collection[JaxprEqn], cuts: set[Var]) -> dict[Var, Var]:
    """For each live variable, the result of the loop that computes it. That may be itself."""
    found: dict[Var, Var] = {}

    def end_by_way_of(user: JaxprEqn | None, var: Var) -> Var:
        return found[user.outvars[0]] if user and _is_step(user, var, kernels) else var

    for eqn in reversed(program.live):
        for var in eqn.outvars:
            reached = {end_by_way_of(user, var) for user in program.users[var]}
            found[var] = reached.pop() if len(reached) == 1 and var not in cuts else var
    return found


def cuts(program: Graph, kernels: Collection[JaxprEqn]) -> set[Var]:
    """The variables that should be stored, although XLA would fuse them into their users."""
    last = ends(program, kernels, set())
    chosen: set[Var] = set()
    depths: dict[Var, int] = {}  # How many kernels, one after another, a loop runs to get there.
    places = {eqn: i for i, eqn in enumerate(program.live)}

    def depth(var: Var) -> int:
        return 0 if var in chosen else depths.get(var, 0)

    def deepest(eqn: JaxprEqn) -> Var | None:
        return max(filter(depth, graph.variables(eqn.invars)), key=depth, default=None)

    def measure(eqn: JaxprEqn) -> None:
        if eqn not in kernels and eqn.primitive.name not in elementwise.ARITHMETIC | graph.RESHAPES:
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


def sums_to_fuse(
    program: Graph, kernels: Collection[JaxprEqn], fusible: Collection[JaxprEqn], cuts: set[Var]
) -> Iterator[JaxprEqn]:
    """The sums that are the only use of a loop which runs a kernel, or reads one's result.

    In the second case XLA's library would store every broadcast that two sums have in common.
    """
    last = ends(program, fusible, cuts)
    running = {last[eqn.outvars[0]] for eqn in fusible}
    reading = {
        last[user.outvars[0]]
        for eqn in kernels
        for user in program.users[eqn.outvars[0]]
        if user and _is_step(user, eqn.outvars[0], ())
    }
    for eqn in filter(sums.can_replace, program.live):
        (terms,) = eqn.invars
        if isinstance(terms, Var) and terms not in cuts and program.users[terms] == {eqn}:
            along_rows = graph.type_of(terms).ndim - 1 in eqn.params["axes"]
            if terms in running or (terms in reading and along_rows):
                yield eqn


def has_short_rows(var: Var) -> bool:
    """Whether the last axis cannot fill a vector, which slows a loop with several results."""
    shape = graph.type_of(var).shape
    static = len(shape) > 1 and all(isinstance(n, int) for n in shape)
    return static and 1 < shape[-1] < _VECTOR and _is_large(var)


def can_be_flattened(program: Graph, eqn: JaxprEqn) -> bool:
    """Whether the loop that ends here reads only scalars and whole arrays, in their own order."""
    result = graph.type_of(eqn.outvars[0])
    waiting, seen = graph.variables(eqn.invars), set()
    while waiting:
        var = waiting.pop()
        if var in seen or math.prod(graph.type_of(var).shape) == 1:
            continue
        seen.add(var)
        if graph.type_of(var).shape != result.shape:
            return False
        if (source := program.source.get(var)) and source.primitive is not lax.dot_general_p:
            if source.primitive.name not in elementwise.ARITHMETIC | {"broadcast_in_dim"}:
                return False
            waiting += graph.variables(source.invars)
    return not any(result.sharding.spec)


def _is_step(eqn: JaxprEqn, operand: Var, kernels: Collection[JaxprEqn]) -> bool:
    """Whether `eqn` uses each element of `operand` once, where it stands."""
    in_place = eqn in kernels or eqn.primitive.name in elementwise.ARITHMETIC
    return in_place and graph.type_of(eqn.outvars[0]).shape == graph.type_of(operand).shape


def _is_large(var: Var) -> bool:
    size = math.prod(graph.type_of(var).shape)
    return not isinstance(size, int) or size >= SMALLEST_CUT  # A symbolic size may be any.
