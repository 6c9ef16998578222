"""Functions with one possible result: correctly rounded, or else with every step fixed."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import modes, primitive, promotion
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs import graph
from jax_ascend_ops._programs.reproducing import steps
from jax_ascend_ops._programs.widening import is_float


def run(kernel: Kernel, *operands: Array) -> Sequence[Array]:
    operands = tuple(promotion.broadcast(*operands))
    if kernel.function.correct_rounding:
        results = primitive.bind(Kernel(kernel.function, modes.ROUNDED, planned=True), *operands)
    else:
        results = _fixed(Kernel(kernel.function, layout=kernel.layout), *operands)
    return list(map(steps.flushed, results))


@functools.partial(jax.jit, static_argnums=0)
def _fixed(kernel: Kernel, *operands: Array) -> tuple[Array, ...]:
    """The CPU's default kernel, as it is where no multiplication is fused with an addition."""
    closed = jax.make_jaxpr(functools.partial(kernel.run, "cpu"))(*operands)
    program = graph.flattened(closed.jaxpr, rules=False)
    plan = {eqn: functools.partial(_step, eqn) for eqn in program.live if _is_rounded(eqn)}
    read = jaxprs.run(program.live, jaxprs.inputs(closed, operands), plan)
    return tuple(map(read, program.results))


def _is_rounded(eqn: JaxprEqn) -> bool:
    floats = all(is_float(graph.type_of(x).dtype) for x in (*eqn.invars, *eqn.outvars))
    return floats and eqn.primitive.name in (*steps.ARITHMETIC, "convert_element_type")


def _step(eqn: JaxprEqn, read: jaxprs.Read) -> Sequence[Any]:
    operands = [jax.numpy.asarray(read(x), graph.type_of(x).dtype) for x in eqn.invars]
    if eqn.primitive.name == "convert_element_type":
        return [steps.rounded(steps.wide(*operands), eqn.params["new_dtype"])]
    return [steps.ARITHMETIC[eqn.primitive.name](*operands, **eqn.params)]
