"""Finds the exponentials that an older XLA would merge with their neighbours.

It turns log(exp(a)) into a, and exp(a) / exp(b) into exp(a - b). Such a program is then finite
where its steps, one at a time, overflow. XLA cannot see into our kernels, so these stay its own.
"""

from collections.abc import Iterator

from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import modes
from jax_ascend_ops._jax import features
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, shape_of

REASON = "this version of XLA merges it with its neighbour, which avoids an overflow"

_EXPONENTIALS = ("exp", "exp2")
# For each primitive, those that it merges with if they give its first operand.
_AFTER = {"log": (*_EXPONENTIALS, "pow"), "pow": _EXPONENTIALS}


def merged(program: Program, mode: modes.Mode) -> set[JaxprEqn]:
    """The equations to leave to XLA. Correct rounding leaves none, as it promises every bit."""
    if not features.MERGES_EXPONENTIALS or mode == modes.ROUNDED:
        return set()
    return {member for eqn in program.live for member in _group(program, eqn)}


def _group(program: Program, eqn: JaxprEqn) -> Iterator[JaxprEqn]:
    name = eqn.primitive.name
    if name in _AFTER:
        first = program.source_of(eqn.invars[0])
        while first and kinds.has(first, Kind.RESHAPE | Kind.BROADCAST):
            first = program.source_of(first.invars[0])
        if first and first.primitive.name in _AFTER[name]:
            yield from (first, eqn)
    elif name in ("mul", "div") and len(set(map(shape_of, eqn.invars))) == 1:
        sources = {program.source_of(x) for x in eqn.invars}
        found = [each for each in sources if each and each.primitive.name in _EXPONENTIALS]
        yield from found if len(found) == 2 else ()
