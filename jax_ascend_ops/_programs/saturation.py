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
from jax_ascend_ops._programs import elementwise, graph
from jax_ascend_ops._programs.graph import Graph


class Use(enum.IntEnum):
    """What a gradient does with a value, from harmless to most sensitive."""

    PLAIN = 0
    DIVISOR = 1  # It divides by the value.
    COMPLEMENT = 2  # It divides by a sum that holds the value, such as 1 - y.


_SUMS = frozenset({"add", "add_any", "sub", "one_minus_square", "fma", "fmuladd"})
_DIVIDING = frozenset({"div", "log", "log2", "pow", "sqrt", "rsqrt", "cbrt", "lgamma", "digamma"})
_DIVIDING_BY_COMPLEMENT = frozenset({"log1p", "log2p1", "atanh", "asin", "acos", "erf_inv"})
_MOVES = """broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather pad reduce_max
    reduce_min reduce_prod cumprod rev slice split stack transpose optimization_barrier"""
_PASSING = elementwise.ARITHMETIC | graph.RESHAPES | frozenset(_MOVES.split())


def uses(program: Graph, of_results: Use) -> dict[Var, Use]:
    """The most sensitive use of each variable, given that of the program's results."""
    found = dict.fromkeys(graph.variables(program.results), of_results)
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
    name = eqn.primitive.name
    if name in ("ascend_kernel", "ascend_operator"):
        name = (eqn.params.get("operator") or eqn.params["kernel"].function).name
    if name in _DIVIDING_BY_COMPLEMENT or (name in _SUMS and later):
        return Use.COMPLEMENT
    if name in _DIVIDING or eqn.params.get("y", 0) < 0:
        return Use.DIVISOR
    if name in _PASSING:
        return later
    inner = [_use_of_inputs(body, later) for body in graph.bodies(eqn)]
    return max(inner, default=Use.PLAIN)


def _use_of_inputs(body: graph.Jaxpr, of_results: Use) -> Use:
    found = uses(Graph(list(body.eqns), list(body.outvars)), of_results)
    return max((found.get(var, Use.PLAIN) for var in body.invars), default=Use.PLAIN)


@functools.cache
def with_cancelling_slope(operator: Operator) -> Operator:
    """The operator for a result whose use is `COMPLEMENT`. Its values are the same."""
    if operator.slope_from_result is None:
        return operator
    return dataclasses.replace(operator, partials=(operator.slope_from_result,))
