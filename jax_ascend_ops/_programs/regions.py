"""Finds, for each reduction, the steps before it whose results XLA would never store."""

import math
from collections.abc import Callable, Collection, Iterator

from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._programs import elementwise, graph
from jax_ascend_ops._programs.graph import Graph, shape_of

_MOVES = graph.RESHAPES | {"broadcast_in_dim", "concatenate", "iota", "transpose"}
# A step that more reductions than this read is stored, and not computed again for each.
_MOST_READERS = 8


def find(
    program: Graph, is_kernel: Callable[[JaxprEqn], bool], neighbours: bool
) -> list[list[JaxprEqn]]:
    """Each region that holds a kernel, as equations in order, of which the reduction is last.

    With `neighbours`, the list also has each region that shares a step with such a region. A stable
    logsumexp reduces its operand three times, and XLA would store it for the two that run no
    kernel.
    """
    regions = list(_regions(program))
    running = [r for r in regions if any(graph.holds(eqn, is_kernel) for eqn in r)]
    shared = {eqn for region in running for eqn in region}
    return [region for region in regions if shared.intersection(region)] if neighbours else running


def reduced_at_once(program: Graph) -> Collection[JaxprEqn]:
    """The equations whose results lead only into reductions, by elementwise steps."""
    return _readers(program).keys()


def _regions(program: Graph) -> Iterator[list[JaxprEqn]]:
    readers = _readers(program)
    spread = _made_by_broadcasting(program)
    places = {eqn: i for i, eqn in enumerate(program.live)}
    for last in program.live:
        if readers.get(last) != {last}:
            continue
        region, waiting = {last}, [last]
        while waiting:
            for var in graph.variables(waiting.pop().invars):
                eqn = program.source.get(var)
                if eqn and eqn not in region and (last in readers.get(eqn, ()) or eqn in spread):
                    region.add(eqn)
                    waiting.append(eqn)
        yield sorted(region, key=places.__getitem__)


def _is_streamed(eqn: JaxprEqn) -> bool:
    """Whether a slice of its result needs only slices of its operands, as a rule."""
    if eqn.effects or "vjp" in graph.title(eqn).lower():  # A region is differentiated forwards.
        return False
    if graph.is_call(eqn):
        return all(_is_streamed(inner) for body in graph.bodies(eqn) for inner in body.eqns)
    moves = eqn.primitive.name in _MOVES | {"optimization_barrier"}
    return moves or graph.is_elementwise(eqn) or bool(graph.reduced_axes(eqn))


def _reduces(eqn: JaxprEqn) -> bool:
    return graph.holds(eqn, lambda inner: bool(graph.reduced_axes(inner)))


def _expands(eqn: JaxprEqn, var: Var) -> bool:
    """Whether the equation reads each element of `var` more than once."""
    return math.prod(shape_of(var)) != math.prod(shape_of(eqn.outvars[0])) and not (
        _reduces(eqn) or eqn.primitive.name == "concatenate"
    )


def _readers(program: Graph) -> dict[JaxprEqn, set[JaxprEqn]]:
    """Maps each equation whose results lead only into reductions to the outermost of them."""
    readers: dict[JaxprEqn, set[JaxprEqn]] = {}
    broadcast: set[JaxprEqn | None] = set()  # Equations whose results are later broadcast.
    for eqn in reversed(program.live):
        if not _is_streamed(eqn):
            continue
        uses = [(user, var) for var in eqn.outvars for user in program.users[var]]
        found = [readers.get(user) if user else None for user, _ in uses]
        reached = set().union(*filter(None, found)) if all(found) else set()
        if any(user in broadcast or (user and _expands(user, var)) for user, var in uses):
            broadcast.add(eqn)
        if _reduces(eqn) and (len(reached) != 1 or eqn in broadcast):
            reached = {eqn}
            broadcast.discard(eqn)
        if 0 < len(reached) <= _MOST_READERS:
            readers[eqn] = reached
    return readers


def _made_by_broadcasting(program: Graph) -> set[JaxprEqn]:
    """Cheap steps on smaller arrays, such as x[:, None] - x, which XLA repeats for each reader."""
    found: set[JaxprEqn] = set()
    for eqn in program.live:
        if eqn.primitive.name in elementwise.ARITHMETIC | _MOVES and all(
            _expands(eqn, var) or program.source.get(var) in found
            for var in graph.variables(eqn.invars)
        ):
            found.add(eqn)
    return found
