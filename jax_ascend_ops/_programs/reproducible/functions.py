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
from jax_ascend_ops._programs.ir import flattening
from jax_ascend_ops._programs.ir.program import is_float, type_of
from jax_ascend_ops._programs.reproducible import steps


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
    program = flattening.flatten(closed, flattening.is_closed_call).pruned()
    plan = {eqn: functools.partial(_step, eqn) for eqn in filter(_is_rounded, program.eqns)}
    return tuple(program(*operands, steps=plan))


def _is_rounded(eqn: JaxprEqn) -> bool:
    floats = all(map(is_float, (*eqn.invars, *eqn.outvars)))
    return floats and eqn.primitive.name in (*steps.ARITHMETIC, "convert_element_type")


def _step(eqn: JaxprEqn, read: jaxprs.Read) -> Sequence[Any]:
    operands = [jax.numpy.asarray(read(x), type_of(x).dtype) for x in eqn.invars]
    if eqn.primitive.name == "convert_element_type":
        return [steps.rounded(steps.wide(*operands), eqn.params["new_dtype"])]
    return [steps.ARITHMETIC[eqn.primitive.name](*operands, **eqn.params)]
