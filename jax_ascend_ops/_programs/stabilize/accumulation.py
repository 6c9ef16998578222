"""Adds up 16-bit floats in float32, where XLA would round after each term."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir.program import Program, is_real, type_of
from jax_ascend_ops._programs.ir.rewriting import Macro
from jax_ascend_ops._programs.substitute.job import Job

NAME = "accumulate"
_SCATTERS = {"scatter-add": lax.scatter_add, "scatter-sub": lax.scatter_sub}


def _accumulates(eqn: JaxprEqn) -> bool:
    """Whether it adds up narrow floats, or its gradient does."""
    if eqn.primitive.name not in (*_SCATTERS, "cumsum", "gather") or eqn.params.get(
        "unique_indices"
    ):
        return False
    return is_real(eqn.outvars[0]) and type_of(eqn.outvars[0]).dtype.itemsize == 2


def accumulate_in_float32(program: Program, job: Job) -> Program:
    """Widens 16-bit scatter-adds and cumulative sums, and the gradients of gathers."""
    if not job.policy.allows(NAME):
        return program

    def widened(eqn: JaxprEqn) -> JaxprEqn:
        macro = Macro(eqn.primitive.name, lambda *operands, **_: _in_float32(eqn, *operands))
        return eqn.replace(primitive=macro)

    return program.having(widened(eqn) if _accumulates(eqn) else eqn for eqn in program.eqns)


def _in_float32(eqn: JaxprEqn, *operands: Array) -> Sequence[Array]:
    dtype = type_of(eqn.outvars[0]).dtype

    def in_float32(*operands: Array) -> Array:
        pairs = zip(operands, eqn.invars, strict=True)
        wide = [lax.convert_element_type(x, np.float32) if is_real(v) else x for x, v in pairs]
        if eqn.primitive.name not in _SCATTERS:
            return jaxprs.bind(eqn, wide)[0].astype(dtype)
        options = {name: eqn.params[name] for name in ("indices_are_sorted", "mode")}
        scatter: Any = _SCATTERS[eqn.primitive.name]
        return scatter(*wide, eqn.params["dimension_numbers"], **options).astype(dtype)

    if eqn.primitive is not lax.gather_p:
        return [in_float32(*operands)]

    @jax.custom_jvp
    def gather(x: Array, indices: Array) -> Array:
        return jaxprs.bind(eqn, [x, indices])[0]

    @gather.defjvp
    def _(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
        x, indices = primals
        return gather(x, indices), jax.jvp(lambda x: in_float32(x, indices), [x], [tangents[0]])[1]

    return [gather(*operands)]
