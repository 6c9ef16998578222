"""The worst element at a step that is at fault, and the kind of fault that it shows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.audit.tracked import Tracked
from jax_ascend_ops._programs.ir import kinds, widening
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, type_of, variables
from jax_ascend_ops._programs.ir.widening import is_inexact, widened

OVERFLOW, UNDERFLOW, NAN, CANCELLATION = "overflow", "underflow", "NaN", "cancellation"
PHASE, FUNCTION, ROUNDING = "rounded phase", "inaccurate function", "accumulated rounding"

_LARGE_PHASE = 16.0
# Near a zero or a pole, these magnify the rounding of their operand as a subtraction does.
_CANCELLING = Kind.CANCELLING | Kind.LOGARITHM | Kind.PERIODIC | Kind.POLE_AT_ONE
_MOST_INPUTS = 3


class Record(NamedTuple):
    """One element of a step's result. All are real float64; a complex number gives its modulus.

    Attributes:
      score: Its relative error, or -1 if the step has not been at fault.
      local: What the step gives in float64 from the program's own operands.
      gross: For a sum, that of the magnitudes of its terms.
      operand: The step's first operand, if it is elementwise.
      inputs: What the elementwise formula around the step starts from. `count` of them are used.
    """

    score: Any
    actual: Any
    shadow: Any
    local: Any
    gross: Any
    operand: Any
    count: Any
    inputs: tuple[Any, ...]


def blank() -> Record:
    zero = jnp.float64(0)
    return Record(zero - 1, zero, zero, zero, zero, zero, zero, (zero,) * _MOST_INPUTS)


def worse(old: Record, new: Record) -> Record:
    return jax.tree.map(lambda a, b: jnp.where(new.score > old.score, b, a), old, new)


def is_periodic(eqn: JaxprEqn) -> bool:
    return kinds.computes(eqn, Kind.PERIODIC)


def worst(
    program: Program,
    eqn: JaxprEqn,
    value: Callable[[Atom], Tracked],
    index: int,
    result: Tracked,
    own: Array,
) -> Record:
    """The record for result number `index` of a step, where it is its `own` fault."""
    if not result.actual.size:
        return blank()
    # An element whose shadow is 0 has an infinite relative error, but is the least sure example.
    scores = jnp.where(own, jnp.where(result.shadow == 0, result.error > 0, result.error), -1)
    place = jnp.argmax(scores.ravel())

    def picked(x: Array) -> Array:
        element = jnp.broadcast_to(x, result.actual.shape).ravel()[place]
        return widened(abs(element) if element.dtype.kind == "c" else element)

    def rerun(change: Callable[[Array], Array]) -> Array:
        actuals = (value(x).actual for x in eqn.invars)
        wide = [change(widened(x)) if is_inexact(x.dtype) else x for x in actuals]
        return picked(widening.run(eqn, wide)[index])

    zero, elementwise = jnp.float64(0), kinds.has(eqn, Kind.ELEMENTWISE)
    linear = kinds.has(eqn, Kind.SUM | Kind.BILINEAR)
    gross = rerun(lambda x: abs(x).astype(x.dtype)) if linear else zero
    if kinds.has(eqn, Kind.ADDITION):
        gross += sum(abs(picked(value(x).shadow)) for x in eqn.invars)
    inputs = [picked(value(var).actual) for var in _inputs(program, eqn)]
    return Record(
        score=picked(scores),
        actual=picked(result.actual),
        shadow=picked(result.shadow),
        local=rerun(lambda x: x),
        gross=gross,
        operand=picked(value(eqn.invars[0]).actual) if elementwise else zero,
        count=zero + len(inputs),
        inputs=(*inputs, *[zero] * (_MOST_INPUTS - len(inputs))),
    )


def _inputs(program: Program, step: JaxprEqn) -> list[Atom]:
    """The nearest variables upstream that no elementwise step makes.

    If there are none, they are the furthest literals, since the function was given Python floats.
    """

    def is_inner(eqn: JaxprEqn) -> bool:
        return kinds.has(eqn, Kind.ELEMENTWISE) or not variables(eqn.invars)

    if not kinds.has(step, Kind.ELEMENTWISE):
        return []
    sources = program.upstream(step.invars, is_inner)
    found: list[Atom] = [var for var, eqn in sources.items() if not (eqn and is_inner(eqn))]
    first = [eqn for eqn in (step, *sources.values()) if eqn and not variables(eqn.invars)]
    return (found or [x for eqn in first for x in eqn.invars])[:_MOST_INPUTS]


@np.errstate(all="ignore")
def kind(eqn: JaxprEqn, record: Record, tolerance: float) -> str:
    limits = jnp.finfo(type_of(eqn.outvars[0]).dtype)
    actual, shadow, local = record.actual, record.shadow, record.local
    cancelling = kinds.computes(eqn, _CANCELLING) or record.gross > 4 * abs(shadow)
    if not np.isfinite(actual):
        if cancelling and np.isfinite(shadow) and not np.isfinite(local):
            return CANCELLATION  # Rounding has moved the operand onto a pole, or past it.
        return NAN if np.isnan(actual) else OVERFLOW
    if abs(local) < float(limits.smallest_normal) and not (cancelling and local == 0):
        return UNDERFLOW
    approximated = kinds.has(eqn, Kind.FUNCTION | Kind.KERNEL)
    if approximated and abs(actual - local) > tolerance / 4 * abs(local):
        return FUNCTION
    if is_periodic(eqn) and abs(record.operand) > _LARGE_PHASE:
        return PHASE
    return CANCELLATION if cancelling else ROUNDING
