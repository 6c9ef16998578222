"""The worst element at a step that is at fault, and the kind of fault that it shows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs import elementwise, graph, widening
from jax_ascend_ops._programs.auditing import blame
from jax_ascend_ops._programs.auditing.tracked import Tracked
from jax_ascend_ops._programs.widening import is_float, widened

OVERFLOW, UNDERFLOW, NAN, CANCELLATION = "overflow", "underflow", "NaN", "cancellation"
PHASE, FUNCTION, ROUNDING = "rounded phase", "inaccurate function", "accumulated rounding"

_PERIODIC = frozenset({"sin", "cos", "tan", "sinpi", "cospi", "tanpi", "sincos", "rem", "fmod"})
_LARGE_PHASE = 16.0
_LINEAR = frozenset({"reduce_sum", "ascend_sum", "cumsum", "dot_general", "conv_general_dilated"})
# Near a zero or a pole, these magnify the rounding of their operand as a subtraction does.
_CANCELLING = {"one_minus_square", "fma", "fmuladd", "log", "log2", "log1p", "acos"}
_CANCELLING |= {"asin", "acosh", "atanh", "erf_inv", "erfinv", "lgamma", "digamma", *_PERIODIC}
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


def function_name(eqn: JaxprEqn) -> str:
    return eqn.params["kernel"].function.name if "kernel" in eqn.params else eqn.primitive.name


def is_periodic(eqn: JaxprEqn) -> bool:
    return function_name(eqn) in _PERIODIC


def worst(
    program: graph.Graph,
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
        wide = [change(widened(x)) if is_float(x.dtype) else x for x in actuals]
        return picked(widening.run(eqn, wide)[index])

    name, zero = eqn.primitive.name, jnp.float64(0)
    gross = rerun(lambda x: abs(x).astype(x.dtype)) if name in _LINEAR else zero
    if name in blame.SUMS:
        gross += sum(abs(picked(value(x).shadow)) for x in eqn.invars)
    inputs = [picked(value(var).actual) for var in _inputs(program, eqn)]
    return Record(
        score=picked(scores),
        actual=picked(result.actual),
        shadow=picked(result.shadow),
        local=rerun(lambda x: x),
        gross=gross,
        operand=picked(value(eqn.invars[0]).actual) if name in elementwise.ALL else zero,
        count=zero + len(inputs),
        inputs=(*inputs, *[zero] * (_MOST_INPUTS - len(inputs))),
    )


def _inputs(program: graph.Graph, step: JaxprEqn) -> list[Var]:
    """The nearest variables upstream that no elementwise step makes."""
    found: list[Var] = []
    waiting = graph.variables(step.invars) if step.primitive.name in elementwise.ALL else []
    seen = set()
    for var in waiting:
        if var in seen or len(found) == _MOST_INPUTS:
            continue
        seen.add(var)
        source = program.source.get(var)
        if source and (
            source.primitive.name in elementwise.ALL or not graph.variables(source.invars)
        ):
            waiting += graph.variables(source.invars)
        else:
            found.append(var)
    return found


@np.errstate(all="ignore")
def kind(eqn: JaxprEqn, record: Record, tolerance: float) -> str:
    name, limits = function_name(eqn), jnp.finfo(graph.type_of(eqn.outvars[0]).dtype)
    actual, shadow, local = record.actual, record.shadow, record.local
    cancelling = name in _CANCELLING or record.gross > 4 * abs(shadow)
    if not np.isfinite(actual):
        if cancelling and np.isfinite(shadow) and not np.isfinite(local):
            return CANCELLATION  # Rounding has moved the operand onto a pole, or past it.
        return NAN if np.isnan(actual) else OVERFLOW
    if abs(local) < float(limits.smallest_normal) and not (cancelling and local == 0):
        return UNDERFLOW
    approximated = eqn.primitive.name in elementwise.INEXACT or "kernel" in eqn.params
    if approximated and abs(actual - local) > tolerance / 4 * abs(local):
        return FUNCTION
    if name in _PERIODIC and abs(record.operand) > _LARGE_PHASE:
        return PHASE
    return CANCELLATION if cancelling else ROUNDING
