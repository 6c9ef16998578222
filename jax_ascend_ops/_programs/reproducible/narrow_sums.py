"""Finds the sums that `jnp.sum` makes of 16-bit terms.

It adds them in float32 and casts the total back, which would round twice.
"""

from collections.abc import Collection

from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, type_of


def behind(program: Program, cast: JaxprEqn) -> list[JaxprEqn]:
    """The sum that this casts back to the type of its terms, then the steps that move its total.

    For any other equation the list is empty.
    """
    narrow = cast.params.get("new_dtype")
    if cast.primitive is not lax.convert_element_type_p or str(narrow) not in (
        "bfloat16",
        "float16",
    ):
        return []
    *moves, total = _chain(program, cast.invars[0])
    if not total or Kind.SUM | Kind.REDUCTION not in kinds.of(total):
        return []
    widening = _chain(program, total.invars[0], {lax.select_n_p})[-1]
    if not widening or widening.primitive is not lax.convert_element_type_p:
        return []
    fits = type_of(widening.invars[0]).dtype == narrow
    return [total, *filter(None, moves[::-1])] if fits else []


def moved(total: Array, moves: Collection[JaxprEqn]) -> Array:
    for eqn in moves:
        (total,) = jaxprs.bind(eqn, [total])
    return total


def _chain(program: Program, atom: Atom, also: Collection[object] = ()) -> list[JaxprEqn | None]:
    """The steps that only move a value on its way here, from the last back, and then its source."""
    found: list[JaxprEqn | None] = []
    while (eqn := program.source_of(atom)) and (
        kinds.has(eqn, Kind.IDENTITY | Kind.LAYOUT) or eqn.primitive in also
    ):
        several = eqn.primitive.multiple_results  # A barrier hands on each operand in its place.
        found += [] if several else [eqn]
        atom = eqn.invars[list[Atom](eqn.outvars).index(atom) if several else -1]
    return [*found, eqn]
