"""How steps stand to reductions: which lead only into some, and which meet their own maximum."""

import math

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._programs.ir import kinds, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    is_elementwise,
    is_unreduced,
    reduced_axes,
    shape_of,
)

# A step that more reductions than this read is stored, and not computed again for each.
_MOST_READERS = 8
SELECTING = Kind.EXTREME | Kind.ORDERING


def rearranges(eqn: JaxprEqn) -> bool:
    """Whether it computes nothing, and a slice of its result is easily found."""
    return kinds.has(eqn, Kind.LAYOUT) or eqn.primitive.name in ("concatenate", "iota")


def _is_streamed(eqn: JaxprEqn) -> bool:
    """Whether a slice of its result needs only slices of its operands, as a rule."""

    def needs_more(eqn: JaxprEqn) -> bool:
        # A region is differentiated forwards. A device's partial sum is not a slice of anything.
        if eqn.effects or "vjp" in kinds.title(eqn).lower():
            return True
        if any(map(is_unreduced, (*eqn.invars, *eqn.outvars))):
            return True
        moves = rearranges(eqn) or eqn.primitive.name == "optimization_barrier"
        return not (moves or is_elementwise(eqn) or reduced_axes(eqn) or kinds.has(eqn, Kind.CALL))

    return not walking.holds(eqn, needs_more, lambda eqn: kinds.has(eqn, Kind.CALL))


def _reduces(eqn: JaxprEqn) -> bool:
    return walking.holds(eqn, lambda inner: bool(reduced_axes(inner)))


def expands(eqn: JaxprEqn, var: Var) -> bool:
    """Whether the equation reads each element of `var` more than once."""
    sizes = {math.prod(shape_of(x)) for x in (var, *eqn.outvars[:1])}
    return len(sizes) > 1 and not (_reduces(eqn) or eqn.primitive.name == "concatenate")


def of(program: Program) -> dict[JaxprEqn, set[JaxprEqn]]:
    """Maps each equation whose results lead only into reductions to the outermost of them."""
    readers: dict[JaxprEqn, set[JaxprEqn]] = {}
    broadcast: set[JaxprEqn | None] = set()  # Equations whose results are later broadcast.
    for eqn in reversed(program.live):
        if not _is_streamed(eqn):
            continue
        uses = [(user, var) for var in eqn.outvars for user in program.users[var]]
        found = [readers.get(user) if user else None for user, _ in uses]
        reached = set().union(*filter(None, found)) if all(found) else set()
        if any(user in broadcast or (user and expands(user, var)) for user, var in uses):
            broadcast.add(eqn)
        if _reduces(eqn) and (len(reached) != 1 or eqn in broadcast):
            reached = {eqn}
            broadcast.discard(eqn)
        if 0 < len(reached) <= _MOST_READERS:
            readers[eqn] = reached
    return readers


def met_by_its_own_extreme(program: Program, eqn: JaxprEqn) -> list[Var]:
    """If one operand is z, and the other is max(z) or the like, then z."""
    for own, other in eqn.invars, eqn.invars[::-1]:
        path = program.upstream([other], lambda e: keeps_values(e) or kinds.has(e, SELECTING))
        if terms := [x for e in path.values() if e and kinds.has(e, SELECTING) for x in e.invars]:
            copies = program.upstream([own], keeps_values)
            if shared := [var for var in program.upstream(terms, keeps_values) if var in copies]:
                return shared
    return []


def keeps_values(eqn: JaxprEqn) -> bool:
    """Whether it only moves or casts its operands."""
    return kinds.has(eqn, Kind.MOVE) or eqn.primitive is lax.convert_element_type_p
