"""How each replaced equation is computed, given its neighbours."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import calls, promotion
from jax_ascend_ops._programs.graph import Atom, Graph
from jax_ascend_ops._programs.interpreter import Step
from jax_ascend_ops._programs.policy import Policy


def steps(program: Graph, policy: Policy) -> dict[JaxprEqn, Step]:
    def step(eqn: JaxprEqn, read: Callable[[Atom], Any]) -> Sequence[Array]:
        aval: Any = eqn.outvars[0].aval
        operands = [lax.convert_element_type(read(x), aval.dtype) for x in eqn.invars]
        y = calls.call(policy.operator_for(eqn), policy.mode, None, *operands)
        return [promotion.weakened(y) if aval.weak_type else y]

    return {eqn: functools.partial(step, eqn) for eqn in program.eqns if policy.replaces(eqn)}
