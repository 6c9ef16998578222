"""What kind of fault one element of a step shows, and what is known to cause it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.audit.blame import Site
from jax_ascend_ops._programs.audit.culprits import Elements
from jax_ascend_ops._programs.audit.tape import LARGE_PHASE
from jax_ascend_ops._programs.ir import kinds, source_lines
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    is_differentiated,
    is_elementwise,
    is_float,
    is_real,
    is_transposed,
    shape_of,
    type_of,
    variables,
)

OVERFLOW, UNDERFLOW, NAN, CANCELLATION = "overflow", "underflow", "NaN", "cancellation"
PHASE, FUNCTION, ROUNDING = "rounded phase", "inaccurate function", "accumulated rounding"
SIGN = "sign"  # No fault: a factorisation may give a vector of either sign.

ADVICE = {
    OVERFLOW: "Shift or scale the values, or work with their logarithms.",
    UNDERFLOW: "Shift or scale the values, or work with their logarithms.",
    NAN: "Keep the operand in the function's domain, in a branch that `where` drops too.",
    CANCELLATION: "Rewrite it so that no two nearly equal numbers are subtracted or compared.",
    PHASE: "Use ops.sincos_product or ops.rotary_table, or reduce the phase first.",
    FUNCTION: "Compute this step in a wider type.",
    ROUNDING: "Compute these steps in a wider type.",
}
_MASKED_ROW = (
    "A row is fully masked, so its softmax is 0 / 0. Leave one entry of each row unmasked, or pass "
    "where= to jax.nn.softmax, which gives such a row zeros."
)
_LOST_CONSTANT = (
    "A constant at {} is 0 in float16, as is any below 3e-8. Use one of at least 1e-4, or compute "
    "this part in float32."
)
_ROOT_AT_ZERO = (
    "The slope of a root at 0 is infinite. Add a small constant under the root, or keep the zeros "
    "from it with `where`."
)
_TIMES_INFINITY = "0 times infinity is NaN. Apply a mask with `where`, and not by multiplying."
# Near a zero or a pole, these magnify the rounding of their operand as a subtraction does.
_CANCELLING = Kind.CANCELLING | Kind.LOGARITHM | Kind.PERIODIC | Kind.POLE_AT_ONE
_NOT_UNIQUE = "eig eigh geqrf householder_product qr schur svd"
_MOST_INPUTS = 3
_NEAR = 12  # How many steps upstream a known cause is looked for.


class Diagnosis(NamedTuple):
    """`is_specific` is set for a cause that only the advice can remove."""

    kind: str
    example: tuple[float, ...]
    detail: str
    advice: str
    is_specific: bool = False


def line_of(eqn: JaxprEqn) -> source_lines.Line:
    return source_lines.line_of(eqn.source_info.traceback)


@np.errstate(all="ignore")
def of(site: Site, spot: int, tolerance: float) -> Diagnosis:
    tape, eqn, index, _ = site
    shape = shape_of(eqn.outvars[index])

    def picked(x: Any) -> float:
        element = np.broadcast_to(np.asarray(x), shape).flat[spot]
        return float(abs(element) if element.dtype.kind == "c" else element)

    result = tape[eqn.outvars[index]]
    actual, shadow = picked(result.actual), picked(result.shadows[0])
    inputs = tuple(picked(tape[x].actual) for x in _inputs(tape.program, eqn))
    detail = f"{kinds.function_name(eqn)} gives {actual:.7g}, and {shadow:.7g} in float64."
    is_opposite = np.isclose(abs(actual), abs(shadow), rtol=tolerance**0.5, atol=0)
    if is_opposite and eqn.primitive.name in _NOT_UNIQUE.split():
        return Diagnosis(SIGN, inputs, detail, "")
    kind = _kind(site, picked, actual, shadow, tolerance)
    if source := kind == NAN and _source_of_infinity(site, spot):
        detail += f" Its operand is infinite because of the {kinds.function_name(source)}"
        detail += f" at {line_of(source)}."
    known = _known_cause(site, kind == NAN)
    if kind == NAN and not known and eqn.primitive.name == "mul" and not is_transposed(eqn):
        known = _TIMES_INFINITY
    return Diagnosis(
        kind, inputs, detail, known or ADVICE[kind], known not in (None, _ROOT_AT_ZERO)
    )


def _kind(
    site: Site, picked: Callable[[Any], float], actual: float, shadow: float, tolerance: float
) -> str:
    tape, eqn, index, _ = site
    if kinds.has(eqn, Kind.DECISION) or not is_float(eqn.outvars[index]):
        return CANCELLATION if any(map(is_float, eqn.invars)) else OVERFLOW
    local, gross = picked(tape.rerun(eqn, lambda x: x)[index]), 0.0
    if kinds.has(eqn, Kind.ADDITION):
        gross = sum(abs(picked(x.shadows[0])) for x in tape.operands(eqn))
    elif kinds.has(eqn, Kind.SUM | Kind.BILINEAR):
        gross = picked(tape.rerun(eqn, lambda x: abs(x).astype(x.dtype))[index])
    cancelling = kinds.computes(eqn, _CANCELLING) or gross > 4 * abs(shadow)
    if not np.isfinite(actual):
        if cancelling and np.isfinite(shadow) and not np.isfinite(local):
            return CANCELLATION  # Rounding has moved the operand onto a pole, or past it.
        return NAN if np.isnan(actual) else OVERFLOW
    least = float(jnp.finfo(type_of(eqn.outvars[index]).dtype).smallest_normal)
    if abs(local) < least and not (cancelling and local == 0):
        return UNDERFLOW
    approximated = kinds.has(eqn, Kind.FUNCTION | Kind.KERNEL)
    if approximated and abs(actual - local) > tolerance / 4 * abs(local):
        return FUNCTION
    periodic = kinds.computes(eqn, Kind.PERIODIC)
    if periodic and abs(picked(tape[eqn.invars[0]].actual)) > LARGE_PHASE:
        return PHASE
    return CANCELLATION if cancelling else ROUNDING


def _inputs(program: Program, step: JaxprEqn) -> list[Atom]:
    """The nearest variables upstream that no elementwise step makes.

    If there are none, they are the furthest literals, since the function was given Python floats.
    """

    def is_inner(eqn: JaxprEqn) -> bool:
        return is_elementwise(eqn) or not variables(eqn.invars)

    if not is_elementwise(step):
        return []
    sources = program.upstream(step.invars, is_inner)
    found: list[Atom] = [var for var, eqn in sources.items() if not (eqn and is_inner(eqn))]
    first = [eqn for eqn in (step, *sources.values()) if eqn and not variables(eqn.invars)]
    return (found or [x for eqn in first for x in eqn.invars])[:_MOST_INPUTS]


def _upstream(site: Site, test: Callable[[np.ndarray], Any]) -> Iterator[JaxprEqn]:
    """The steps, nearest first, through which floats that pass the test reach this one."""
    waiting, seen = [(site, atom) for atom in site.eqn.invars], set()
    for (tape, _, _, outer), atom in waiting:
        if isinstance(atom, Literal) or atom in seen or not is_real(atom):
            continue
        seen.add(atom)
        if not test(np.asarray(tape[atom].actual).astype(np.float32)).any():
            continue
        if eqn := tape.program.source_of(atom):
            yield eqn
            waiting += [(Site(tape, eqn, 0, outer), x) for x in eqn.invars]
        elif outer:
            waiting += [(outer, x) for x in outer.eqn.invars]


def _source_of_infinity(site: Site, spot: int) -> JaxprEqn | None:
    """The furthest step upstream that has an infinity in its result."""
    if is_elementwise(site.eqn):
        shape = shape_of(site.eqn.outvars[0])
        arrays = (np.broadcast_to(x.actual, shape) for x in site.tape.operands(site.eqn))
        if not any(np.isinf(x.flat[spot]) for x in arrays):
            return None
    steps = [eqn for eqn in _upstream(site, np.isinf) if not kinds.has(eqn, Kind.LAYOUT)]
    selects = (eqn for eqn in steps if eqn.primitive.name == "select_n")
    return next(selects, steps[-1] if steps else None)


def _known_cause(site: Site, is_nan: bool) -> str | None:
    """Each is known by the steps that have led a zero or an infinity here."""
    program = site.tape.program
    steps = [site.eqn, *_upstream(site, lambda x: (x == 0) | np.isinf(x))][:_NEAR]
    for eqn in steps:
        guards = eqn.primitive.name in ("add", "max") and any(map(program.is_zero, eqn.invars))
        is_half = guards and type_of(eqn.outvars[0]).dtype == np.float16
        if is_half and _divides_by(steps, eqn, program):
            return _LOST_CONSTANT.format(line_of(eqn))
    names = [kinds.function_name(eqn) for eqn in steps]
    if is_nan and names[0] in ("sub", "div", "mul") and {"reduce_max", "reduce_sum"} & {*names}:
        masked = _upstream(site, lambda x: (x == 0) | np.isneginf(x))
        tops = (e for e in masked if e.primitive.name in ("reduce_max", "exp"))
        if any(_has_a_masked_row(site, eqn) for eqn in tops):
            return _MASKED_ROW
    roots = (eqn for eqn in steps if kinds.function_name(eqn) in ("cbrt", "pow", "sqrt"))
    if is_nan and any(map(is_differentiated, roots)):
        return _ROOT_AT_ZERO
    return None


def _divides_by(steps: list[JaxprEqn], guard: JaxprEqn, program: Program) -> bool:
    """Whether the guard stands before a pole, as a `relu` seldom does."""
    poles = (eqn for eqn in steps if kinds.computes(eqn, Kind.POLE_AT_ZERO))
    passes = Kind.LAYOUT | Kind.POLE_AT_ZERO
    return any(
        guard in program.upstream(eqn.invars[-1:], lambda e: kinds.has(e, passes)).values()
        for eqn in poles
    )


def _has_a_masked_row(site: Site, eqn: JaxprEqn) -> bool:
    if eqn not in site.tape.program.eqns:
        return False
    x = site.tape[eqn.invars[0]]
    masked = np.isneginf(Elements.of(x, np.arange(x.actual.size)).shadow).reshape(x.actual.shape)
    return bool(masked.ndim and masked.all(eqn.params.get("axes", -1)).any())
