"""Writes a short kernel out, in operations that XLA's GPU backend fuses with a row's reductions.

That backend makes one kernel of a softmax or a layer norm, but only if it holds no map, no table
and no shift. So a shift becomes a product or a quotient, of which LLVM makes a shift again.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._core import lowering
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import features, jaxprs

_LONGEST = 120  # Operations. XLA may copy them into each loop that reads the result.
_SHIFTS = lax.shift_left_p, lax.shift_right_logical_p, lax.shift_right_arithmetic_p


def _shifted(eqn: JaxprEqn, read: jaxprs.Read) -> list[Array]:
    word, count = map(read, eqn.invars)
    unit = np.uint32(1) << np.uint32(count)
    if eqn.primitive is lax.shift_left_p:
        return [word * unit.view(word.dtype)]
    kind = np.int32 if eqn.primitive is lax.shift_right_arithmetic_p else np.uint32
    x, power = lax.bitcast_convert_type(word, kind), unit.view(kind)
    # XLA would turn a constant divisor back into a shift.
    quotient = lax.div(x & ~(power - kind(1)), power | (power & x))
    return [lax.bitcast_convert_type(quotient, word.dtype)]


def _is_by_a_constant(shift: JaxprEqn) -> bool:
    count = shift.invars[1]
    return isinstance(count, Literal) and count.val.dtype.itemsize == 4 and 0 <= count.val < 31


def for_gpu(context: Any, kernel: Kernel, *operands: Array) -> Sequence[Array]:
    """The kernel's results, written out if it stands in a row and is short enough."""
    x, fused = (
        operands[0],
        features.EXPORTS_FMA if context.is_forward_compat() else features.HAS_FMA,
    )
    if kernel.in_row and x.dtype == np.float32 and not operands[1:]:
        run = functools.partial(kernel.run, "accelerator", fused=fused)
        no_mesh = jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))
        with jax.disable_jit(), no_mesh:  # One flat program.
            closed = jax.make_jaxpr(run)(jax.ShapeDtypeStruct((), x.dtype))
        shifts = [eqn for eqn in closed.eqns if eqn.primitive in _SHIFTS]
        plain = not closed.consts and not compiler.has_explicit_axes(jax.typeof(x))
        if plain and len(closed.eqns) <= _LONGEST and all(map(_is_by_a_constant, shifts)):
            steps = {eqn: functools.partial(_shifted, eqn) for eqn in shifts}
            on_each = jnp.vectorize(lambda x: tuple(jaxprs.evaluate(closed, [x], steps)))
            return lowering.kept_rounded(on_each(x))
    return lowering.as_maps(kernel, "accelerator", *operands)
