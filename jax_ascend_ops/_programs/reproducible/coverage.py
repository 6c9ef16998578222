"""What `reproducible` does with each of JAX's primitives, and what it must refuse."""

import enum
from collections.abc import Collection, Iterator
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jax_ascend_ops import _table
from jax_ascend_ops._programs.ir import flattening, kinds, libraries, source_lines, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import is_float, type_of
from jax_ascend_ops._programs.reproducible import decompositions, partial_sums, steps

# XLA's remainder is exact too, but a GPU finds it by way of an approximate division.
OPERATORS = {
    op.stands_for: op
    for op in _table.OPERATORS.values()
    if op.stands_for and (not op.exact or op.stands_for is jax.lax.rem_p)
}


class Treatment(enum.Enum):
    UNCHANGED = enum.auto()  # It has one result already, whatever the bits of its operands.
    EXACT = enum.auto()  # It has one result once its operands have no subnormals.
    ENTERED = enum.auto()  # It runs a program.
    ARITHMETIC = enum.auto()
    FUNCTION = enum.auto()
    SUM = enum.auto()
    EXTREME = enum.auto()
    SPECIAL = enum.auto()  # It has a step of its own.
    DECOMPOSED = enum.auto()  # A fixed algorithm of ours stands for it.
    DEFINED = enum.auto()  # It is a library's, and is written in steps that are covered.


SERVED = "float32", "bfloat16", "float16"
_SPECIAL = """bitcast_convert_type conv_general_dilated convert_element_type dot_general empty
    iota scatter select_and_scatter_add sort top_k"""
_OF_ANY_TYPE = "empty", "scatter", "sort", "top_k"
_BY_NAME = (
    dict.fromkeys(_SPECIAL.split(), Treatment.SPECIAL)
    | dict.fromkeys(steps.ARITHMETIC, Treatment.ARITHMETIC)
    | {primitive.name: Treatment.FUNCTION for primitive in OPERATORS}
    | dict.fromkeys(["ascend_reproducible", "complex", "conj", "imag", "real"], Treatment.UNCHANGED)
)
_BY_KIND = {
    Kind.CALL | Kind.CONTROL: Treatment.ENTERED,
    Kind.MOVE | Kind.INERT: Treatment.UNCHANGED,
    Kind.EXACT: Treatment.EXACT,
    Kind.KERNEL: Treatment.FUNCTION,
    Kind.SUM: Treatment.SUM,
    Kind.EXTREME: Treatment.EXTREME,
}


def _float_types(eqn: JaxprEqn) -> list[Any]:
    return [type_of(x).dtype for x in (*eqn.invars, *eqn.outvars) if is_float(x)]


def _offered(eqn: JaxprEqn) -> Treatment | None:
    """What can be done for this primitive, if its types are served."""
    if kinds.is_high_level(eqn):
        return Treatment.ENTERED
    if eqn.primitive.name == "scatter" and walking.bodies(eqn):  # It is `x.at[i].apply`.
        return None
    if decompositions.of(eqn):
        return Treatment.DECOMPOSED
    if libraries.raises_an_error(eqn):
        return Treatment.UNCHANGED
    if not kinds.of(eqn) and (body := libraries.definition(eqn)):
        return None if any(refusals(body, ())) else Treatment.DEFINED
    by_kind = (treatment for kind, treatment in _BY_KIND.items() if kinds.has(eqn, kind))
    return _BY_NAME.get(kinds.title(eqn)) or next(by_kind, None)


def _cause(eqn: JaxprEqn, offered: Treatment | None) -> str | None:
    """The name that `allow` would need for this equation, if a user's program cannot have it."""
    name, floats = eqn.primitive.name, _float_types(eqn)
    if name.startswith("random_") and any("rbg" in str(x.aval) for x in eqn.invars):
        return "rbg"
    if partial_sums.are_in(eqn) and offered is not Treatment.ENTERED:
        return "unreduced"
    if not offered and (kinds.has(eqn, Kind.FOREIGN) or walking.holds(eqn, _has_floats)):
        return kinds.title(eqn)
    if kinds.has(eqn, Kind.BILINEAR) and floats and not is_float(eqn.outvars[0]):
        return name
    if name == "empty" or offered in (Treatment.UNCHANGED, Treatment.ENTERED, Treatment.DEFINED):
        return None
    served = [*SERVED, *["complex64"] * (offered is Treatment.DECOMPOSED)]
    if name == "convert_element_type":  # From a float of 8 bits or fewer, a cast is exact.
        source = type_of(eqn.invars[0]).dtype
        served += ["float64", *[source.name] * (source.itemsize == 1)]
    return next((t.name for t in floats if t.name not in served), None)


def _has_floats(eqn: JaxprEqn) -> bool:
    return bool(_float_types(eqn))


def treatment_of(eqn: JaxprEqn, allowed: Collection[str]) -> Treatment:
    """For an equation that `check` has passed, or that belongs to a decomposition.

    What is allowed, and cannot be rounded exactly, stays as it is, since that is quicker.
    """
    offered, title = _offered(eqn), kinds.title(eqn)
    causes = [_cause(eqn, offered)]
    if offered is Treatment.DECOMPOSED:
        causes += [title, *(t.name for t in _float_types(eqn) if t.kind == "c")]
    stays = any(causes) and any(name in allowed for name in (*causes, title))
    has_work = offered is Treatment.ENTERED or title in _OF_ANY_TYPE or _has_floats(eqn)
    return offered if offered and has_work and not stays else Treatment.UNCHANGED


def refusals(closed: Any, allowed: Collection[str]) -> Iterator[tuple[str, str]]:
    """The name that `allow` lacks, and a description, for each step that cannot be fixed."""

    def live(body: Any) -> list[JaxprEqn]:
        return flattening.flatten(body).live

    for eqn, enclosing, traceback in walking.walk(
        live(closed), lambda eqn: _offered(eqn) is Treatment.ENTERED, live
    ):
        cause, title = _cause(eqn, _offered(eqn)), kinds.title(eqn)
        if cause and cause not in allowed and title not in allowed:
            callers = (each.source_info.traceback for each in reversed(enclosing))
            line = source_lines.line_of(source_lines.users([traceback, *callers]))
            yield cause, f"`{title}`" + f" with {cause}" * (cause != title) + f" at {line}"


def check(closed: Any, allowed: Collection[str]) -> None:
    """Raises a ValueError that lists what cannot be given one result, and is not allowed."""
    if any(isinstance(aval, jax.ref.AbstractRef) for aval in closed.in_avals):
        raise ValueError(
            "reproducible cannot take a jax.Ref; pass its value, and return the new one"
        )
    if causes := {step: cause for cause, step in refusals(closed, allowed)}:
        names = list(dict.fromkeys(causes.values()))
        raise ValueError(
            "reproducible cannot fix the last bits of:\n  " + "\n  ".join(list(causes)[:10]) + "\n"
            f"Compute these outside, or pass allow={names} to let them vary."
            + " With x64 on, a Python float may be the cause."
            * ("float64" in names)
        )
