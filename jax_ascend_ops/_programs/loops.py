"""Predicts which equations XLA's CPU backend fuses into one loop, and where one should end."""

import math
from collections.abc import Collection

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._programs import graph
from jax_ascend_ops._programs.graph import Graph

# Kernels that wait for one another leave the processor idle, and a loop with dozens of them is
# not vectorised. In short loops it works on several vectors at once.
LONGEST_CHAIN = 2
# With fewer elements than this, starting another loop costs more than it saves.
SMALLEST_CUT = 1024
# These run element by element, and so would a kernel that was fused into them.
_SCALAR_LOOPS = lax.argmax_p, lax.argmin_p


def ends(program: Graph, kernels: Collection[JaxprEqn], cuts: set[Var]) -> dict[Var, Var]:
    """For each live variable, the result of the loop that computes it. That may be itself."""
    found: dict[Var, Var] = {}

    def end_by_way_of(user: JaxprEqn | None, var: Var) -> Var:
        if user is None or not (user in kernels or user.primitive.name in graph.ARITHMETIC):
            return var
        (result,) = user.outvars
        return found[result] if graph.type_of(result).shape == graph.type_of(var).shape else var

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
        if eqn not in kernels and eqn.primitive.name not in graph.ARITHMETIC | graph.RESHAPES:
            return
        (result,), operand = eqn.outvars, deepest(eqn)
        stored = eqn in kernels and last[result] is result and len(program.users[result]) > 1
        depths[result] = 0 if stored else (depth(operand) if operand else 0) + (eqn in kernels)

    for place, eqn in enumerate(program.live):
        limit = LONGEST_CHAIN if eqn in kernels else 1 if eqn.primitive in _SCALAR_LOOPS else None
        while limit and (var := deepest(eqn)) and depth(var) >= limit and _is_large(var):
            # Back to a fork, if there is one: cut later, its other branch would keep growing.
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


def _is_large(var: Var) -> bool:
    size = math.prod(graph.type_of(var).shape)
    return not isinstance(size, int) or size >= SMALLEST_CUT  # A symbolic size may be any.
