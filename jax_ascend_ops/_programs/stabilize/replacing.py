"""The equations that compute a recognised formula in its stable form.

Two variables with one node are equal only in the real numbers: one may have overflowed. So a stable
form takes its operands from the variables that its own formula read.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._jax.jaxprs import Atom, is_64_bit
from jax_ascend_ops._programs.ir import flattening, tracing
from jax_ascend_ops._programs.ir.program import Program, type_of
from jax_ascend_ops._programs.stabilize.catalog import Formula
from jax_ascend_ops._programs.stabilize.terms import Axes, Constant, Term


class Operand(NamedTuple):
    """A term, and the variable that it is made from, which holds its node times `scale`.

    A constant has no variable. `reach` is the largest scale at which the formula read the node.
    """

    term: Term
    var: Var | None = None
    scale: float = 1.0
    reach: float = 1.0


def equations(
    root: JaxprEqn,
    formula: Formula,
    factor: float,
    operands: Sequence[Operand],
    along: Axes,
    mode: Mode,
) -> Program | None:
    """Equations that compute `root`'s result in the stable form, from the program's variables.

    The result is None if those variables cannot supply the operands, or if the type would change.
    """
    wanted = type_of(root.outvars[0])
    if not all(_can_be_made(x, wanted.dtype) and set(along) <= set(x.term.axes) for x in operands):
        return None
    inputs = list(dict.fromkeys(x.var for x in operands if x.var))

    def stable(*arrays: Array) -> Array:
        held = dict(zip(inputs, arrays, strict=True))
        axes = operands[0].term.axes if along else tuple(range(wanted.ndim))
        values = [_laid_out(_value(x, held, wanted.dtype), x.term.axes, axes) for x in operands]
        y = formula.stable(*values, axis=tuple(map(axes.index, along)), mode=mode)
        return lax.copy_p.bind(_as_type(_times(factor, y), axes, wanted))  # It takes the note.

    with root.ctx.manager, jax.enable_x64(jax.enable_x64.value or is_64_bit(wanted)):
        closed = tracing.jaxpr_of(stable, map(type_of, inputs))
    if closed.out_avals[0] != wanted:  # Its sharding would change.
        return None
    program = flattening.flatten(closed).pruned()
    *eqns, copy = (eqn.replace(source_info=root.source_info) for eqn in program.eqns)
    made = bool(eqns) and eqns[-1].outvars[0] is copy.invars[0]
    program = Program.part(eqns, copy.invars) if made else Program.part([*eqns, copy], copy.outvars)
    names: dict[Var, Atom] = dict(zip(closed.jaxpr.invars, inputs, strict=True))
    return program.renamed(lambda var: names.get(var, var))


def _can_be_made(operand: Operand, dtype: Any) -> bool:
    (term, var, scale, _), limits = operand, jnp.finfo(dtype)
    if var is None:
        return isinstance(term.node.kind, Constant)
    in_range = float(limits.smallest_normal) <= abs(term.scale / scale) <= float(limits.max)
    return type_of(var).dtype == dtype and in_range


def _value(operand: Operand, held: dict[Var, Array], dtype: Any) -> Array:
    term, var, scale, _ = operand
    if var is None:
        kind = term.node.kind
        assert isinstance(kind, Constant)
        return lax.full(
            (), (np.nan if kind.mantissa is None else kind.mantissa) * term.scale, dtype
        )
    return _times(term.scale / scale, lax.convert_element_type(held[var], dtype))


def _times(factor: float, x: Array) -> Array:
    return x if factor == 1 else -x if factor == -1 else x * x.dtype.type(factor)


def _laid_out(x: Array, axes: Axes, wanted: Axes) -> Array:
    """`x` with the wanted labels, in their order. An axis that it lacks has length 1."""
    axes = tuple(None if size == 1 else label for size, label in zip(x.shape, axes, strict=True))
    if len(axes) == len(wanted) and all(a in (None, b) for a, b in zip(axes, wanted, strict=True)):
        return x
    x = lax.squeeze(x, [i for i, label in enumerate(axes) if label is None])
    places = [wanted.index(label) for label in axes if label is not None]
    x = lax.transpose(x, sorted(range(x.ndim), key=places.__getitem__))
    return lax.expand_dims(x, [i for i in range(len(wanted)) if i not in places])


def _as_type(y: Array, axes: Axes, wanted: Any) -> Array:
    y = _laid_out(y, axes, tuple(range(wanted.ndim)))
    if y.shape != wanted.shape:
        sharding = wanted.sharding if any(wanted.sharding.spec) else None
        y = jnp.broadcast_to(y, wanted.shape, out_sharding=sharding)
    cast = functools.partial(lax.convert_element_type, new_dtype=wanted.dtype)
    return promotion.weakened(y) if wanted.weak_type else cast(y)
