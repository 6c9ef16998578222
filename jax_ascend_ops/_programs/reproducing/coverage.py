"""What `reproducible` does with each of JAX's primitives, and what it must refuse."""

import enum
import os
from collections.abc import Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn

from jax_ascend_ops import _table
from jax_ascend_ops._programs import graph, source_lines, widening
from jax_ascend_ops._programs.reproducing import steps

WHOLE = "ascend_reproducible"  # The name of the primitive in `whole`.
OPERATORS = {
    op.stands_for: op for op in _table.OPERATORS.values() if op.stands_for and not op.exact
}


class Kind(enum.Enum):
    UNCHANGED = enum.auto()  # It has one result already, whatever the bits of its operands.
    EXACT = enum.auto()  # It has one result once its operands have no subnormals.
    ENTERED = enum.auto()  # It runs a program.
    ARITHMETIC = enum.auto()
    FUNCTION = enum.auto()
    SUM = enum.auto()
    EXTREME = enum.auto()
    SPECIAL = enum.auto()  # It has a step of its own.


_NAMES = {
    Kind.UNCHANGED: f"""all_gather all_gather_invariant all_to_all custom_lin debug_callback
        debug_print empty empty2 mesh_cast pbroadcast ppermute pvary {WHOLE}""",
    Kind.EXACT: """abs argmax argmin ceil eq eq_to floor ge gt is_finite le le_to lt lt_to ne
        nextafter reduce_precision rem round sign top_k""",
    Kind.ENTERED: "cond custom_linear_solve scan shard_map while",
    Kind.FUNCTION: "ascend_kernel",
    Kind.SUM: """ascend_sum cumsum psum psum2 psum_invariant reduce_sum reduce_window_sum
        scatter-add scatter-sub""",
    Kind.EXTREME: """clamp cummax cummin max min reduce_max reduce_min reduce_window_max
        reduce_window_min scatter-max scatter-min""",
    Kind.SPECIAL: """bitcast_convert_type conv_general_dilated convert_element_type dot_general iota
        scatter select_and_scatter_add sort""",
}
_KINDS = (
    dict.fromkeys(widening.MOVES, Kind.UNCHANGED)
    | dict.fromkeys(steps.ARITHMETIC, Kind.ARITHMETIC)
    | {name: kind for kind, names in _NAMES.items() for name in names.split()}
)
_PRODUCTS = "dot_general", "conv_general_dilated"
SERVED = "float32", "bfloat16", "float16"
# Steps on integers whose results the device, or code outside JAX, chooses.
_UNFIXED = frozenset(
    {"rng_bit_generator", "rng_uniform", "pure_callback", "io_callback", "ffi_call", "pallas_call"}
)


def _float_types(eqn: JaxprEqn) -> list[Any]:
    dtypes = (getattr(x.aval, "dtype", bool) for x in (*eqn.invars, *eqn.outvars))
    return [dtype for dtype in dtypes if widening.is_float(dtype)]


def _cause(eqn: JaxprEqn, kind: Kind | None) -> str | None:
    """The name that `allow` would need for this equation, if it cannot be fixed."""
    name, floats = eqn.primitive.name, _float_types(eqn)
    if name.startswith("random_") and any("rbg" in str(x.aval) for x in eqn.invars):
        return "rbg"
    if name in _UNFIXED or (kind is None and graph.holds(eqn, lambda e: bool(_float_types(e)))):
        return graph.title(eqn)
    if name in _PRODUCTS and floats and not widening.is_float(graph.type_of(eqn.outvars[0]).dtype):
        return name
    casts = name == "convert_element_type" and all(jnp.finfo(t).dtype == t for t in floats)
    served = (*SERVED, "float64") if casts else SERVED
    if kind not in (Kind.UNCHANGED, Kind.ENTERED) and (
        odd := [t for t in floats if t.name not in served]
    ):
        return str(odd[0].name)
    return None


def _kind(eqn: JaxprEqn) -> Kind | None:
    if graph.is_call(eqn) or graph.is_high_level(eqn):
        return Kind.ENTERED
    if eqn.primitive.name == "scatter" and any(graph.bodies(eqn)):  # It is `x.at[i].apply`.
        return None
    return Kind.FUNCTION if eqn.primitive in OPERATORS else _KINDS.get(eqn.primitive.name)


def kind_of(eqn: JaxprEqn) -> Kind:
    """What cannot be fixed, and so has been allowed, is `UNCHANGED`."""
    kind = _kind(eqn)
    served = _float_types(eqn) or kind is Kind.ENTERED or eqn.primitive.name in ("scatter", "sort")
    return kind if kind and served and not _cause(eqn, kind) else Kind.UNCHANGED


def _refused(jaxpr: Jaxpr, caller: Any = None) -> Iterator[tuple[str, JaxprEqn, Any]]:
    for eqn in graph.flattened(jaxpr, caller=caller).live:
        if cause := _cause(eqn, kind := _kind(eqn)):
            yield cause, eqn, eqn.source_info.traceback
        elif kind is Kind.ENTERED:
            for body in graph.bodies(eqn):
                built_in = graph.is_call(eqn) and source_lines.is_built_in(body)
                yield from _refused(body, eqn.source_info.traceback if built_in else caller)


def check(jaxpr: Jaxpr, allowed: Collection[str]) -> None:
    """Raises a ValueError that lists what cannot be given one result, and is not allowed."""
    if any(isinstance(var.aval, jax.ref.AbstractRef) for var in (*jaxpr.constvars, *jaxpr.invars)):
        raise ValueError(
            "reproducible cannot take a jax.Ref; pass its value, and return the new one"
        )
    lines, causes = {}, {}
    for cause, eqn, traceback in _refused(jaxpr):
        if cause not in allowed and graph.title(eqn) not in allowed:
            file, line = source_lines.line_of(traceback)
            step = f"`{graph.title(eqn)}`" + f" with {cause}" * (cause != graph.title(eqn))
            where = f" at {os.path.relpath(file)}:{line}" if file else ""
            lines[f"  {step}{where}"] = causes[cause] = True
    if lines:
        raise ValueError(
            "reproducible cannot fix the last bits of:\n" + "\n".join(list(lines)[:10]) + "\n"
            f"Compute these outside, or pass allow={list(causes)} to let them vary."
            + " With x64 on, a Python float may be the cause."
            * ("float64" in causes)
        )
