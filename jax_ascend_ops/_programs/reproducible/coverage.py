"""What `reproducible` does with each of JAX's primitives, and what it must refuse."""

import enum
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from jax_ascend_ops import _table
from jax_ascend_ops._programs.ir import flattening, kinds, source_lines, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import is_float, type_of
from jax_ascend_ops._programs.reproducible import partial_sums, steps

OPERATORS = {
    op.stands_for: op for op in _table.OPERATORS.values() if op.stands_for and not op.exact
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


SERVED = "float32", "bfloat16", "float16"
_SPECIAL = """bitcast_convert_type conv_general_dilated convert_element_type dot_general empty
    iota scatter select_and_scatter_add sort top_k"""
_BY_NAME = (
    dict.fromkeys(_SPECIAL.split(), Treatment.SPECIAL)
    | dict.fromkeys(steps.ARITHMETIC, Treatment.ARITHMETIC)
    | {primitive.name: Treatment.FUNCTION for primitive in OPERATORS}
    | {"ascend_reproducible": Treatment.UNCHANGED}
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
    """What can be done for this primitive, whatever its types."""
    if kinds.is_high_level(eqn):
        return Treatment.ENTERED
    if eqn.primitive.name == "scatter" and walking.bodies(eqn):  # It is `x.at[i].apply`.
        return None
    by_kind = (treatment for kind, treatment in _BY_KIND.items() if kinds.has(eqn, kind))
    return _BY_NAME.get(kinds.title(eqn)) or next(by_kind, None)


def _cause(eqn: JaxprEqn, offered: Treatment | None) -> str | None:
    """The name that `allow` would need for this equation, if it cannot be fixed."""
    name, floats = eqn.primitive.name, _float_types(eqn)
    if name.startswith("random_") and any("rbg" in str(x.aval) for x in eqn.invars):
        return "rbg"
    if partial_sums.are_in(eqn) and offered is not Treatment.ENTERED:
        return "unreduced"
    if kinds.has(eqn, Kind.FOREIGN) or (not offered and walking.holds(eqn, _has_floats)):
        return kinds.title(eqn)
    if kinds.has(eqn, Kind.BILINEAR) and floats and not is_float(eqn.outvars[0]):
        return name
    if name == "empty":
        return None
    casts = name == "convert_element_type" and all(jnp.finfo(t).dtype == t for t in floats)
    odd = [t.name for t in floats if t.name not in (*SERVED, *["float64"] * casts)]
    return odd[0] if odd and offered not in (Treatment.UNCHANGED, Treatment.ENTERED) else None


def _has_floats(eqn: JaxprEqn) -> bool:
    return bool(_float_types(eqn))


def treatment_of(eqn: JaxprEqn) -> Treatment:
    """What cannot be fixed, and so has been allowed, is `UNCHANGED`."""
    offered = _offered(eqn)
    served = offered is Treatment.ENTERED or eqn.primitive.name in (
        "empty",
        "scatter",
        "sort",
        "top_k",
    )
    fixed = offered and (served or _has_floats(eqn)) and not _cause(eqn, offered)
    return offered if offered and fixed else Treatment.UNCHANGED


def check(closed: Any, allowed: Collection[str]) -> None:
    """Raises a ValueError that lists what cannot be given one result, and is not allowed."""
    if any(isinstance(aval, jax.ref.AbstractRef) for aval in closed.in_avals):
        raise ValueError(
            "reproducible cannot take a jax.Ref; pass its value, and return the new one"
        )

    def live(body: Any) -> list[JaxprEqn]:
        return flattening.flatten(body).live

    lines, causes = {}, {}
    for eqn, _, traceback in walking.walk(
        live(closed), lambda eqn: _offered(eqn) is Treatment.ENTERED, live
    ):
        cause, title = _cause(eqn, _offered(eqn)), kinds.title(eqn)
        if cause and cause not in allowed and title not in allowed:
            step = f"`{title}`" + f" with {cause}" * (cause != title)
            lines[f"  {step} at {source_lines.line_of(traceback)}"] = causes[cause] = True
    if lines:
        raise ValueError(
            "reproducible cannot fix the last bits of:\n" + "\n".join(list(lines)[:10]) + "\n"
            f"Compute these outside, or pass allow={list(causes)} to let them vary."
            + " With x64 on, a Python float may be the cause."
            * ("float64" in causes)
        )
