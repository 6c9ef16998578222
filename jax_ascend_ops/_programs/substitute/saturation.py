"""Finds the results whose distance from 1 a program divides by, as log(1 - sigmoid(x)) does.

That distance has lost most of its bits. JAX's slope y · (1 - y) contains the same rounded distance,
so the two cancel and the gradient is right. Our exact slope would leave the rounding error in.
"""

import dataclasses
import enum
import functools

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._programs.ir import kinds, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, variables


class Use(enum.IntEnum):
    """What a gradient does with a value, from harmless to most sensitive."""

    PLAIN = 0
    DIVISOR = 1  # It divides by the value.
    COMPLEMENT = 2  # It divides by a sum that holds the value, such as 1 - y.


_PASSING = Kind.ARITHMETIC | Kind.MOVE | Kind.EXTREME | Kind.PRODUCT
_FUSED_SUMS = "one_minus_square", "fma", "fmuladd"


def uses(program: Program, of_results: Use | None) -> dict[Var, Use]:
    """The most sensitive use of each variable, given that of the program's results."""
    found = dict.fromkeys(variables(program.results), of_results or Use.PLAIN)
    for eqn in reversed(program.live):
        use = _use_by(eqn, of(eqn, found))
        # Of a quotient's operands, only the second is divided by.
        first = of(eqn, found) if eqn.primitive is lax.div_p else use
        for i, var in enumerate(eqn.invars):
            if isinstance(var, Var):
                found[var] = max(found.get(var, Use.PLAIN), use if i else first)
    return found


def of(eqn: JaxprEqn, found: dict[Var, Use]) -> Use:
    """The most sensitive use of any result of an equation."""
    return max((found.get(var, Use.PLAIN) for var in eqn.outvars), default=Use.PLAIN)


def _use_by(eqn: JaxprEqn, later: Use) -> Use:
    is_sum = kinds.has(eqn, Kind.ADDITION) or eqn.primitive.name in _FUSED_SUMS
    if kinds.computes(eqn, Kind.POLE_AT_ONE) or (is_sum and later):
        return Use.COMPLEMENT
    if kinds.computes(eqn, Kind.POLE_AT_ZERO) or eqn.params.get("y", 0) < 0:
        return Use.DIVISOR
    if kinds.has(eqn, _PASSING):
        return later
    inner = [_use_of_inputs(Program.of(body), later) for body in walking.bodies(eqn)]
    return max(inner, default=Use.PLAIN)


def _use_of_inputs(body: Program, of_results: Use) -> Use:
    found = uses(body, of_results)
    return max((found.get(var, Use.PLAIN) for var in body.inputs), default=Use.PLAIN)


@functools.cache
def with_cancelling_slope(operator: Operator) -> Operator:
    """The operator for a result whose use is `COMPLEMENT`. Its values are the same."""
    if operator.slope_from_result is None:
        return operator
    return dataclasses.replace(operator, partials=(operator.slope_from_result,))
