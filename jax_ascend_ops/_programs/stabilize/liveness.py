"""Which elements of a value matter, as a formula in the conditions of a program's selects.

A mask is an OR of ANDs of literals, and None stands for every element. It stays symbolic, so that
a value that both branches of a select read is seen to be wholly live, and costs nothing.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    is_float,
    moved_axes,
    reduced_axes,
    shape_of,
    type_of,
)
from jax_ascend_ops._programs.ir.rewriting import Builder

_MOST_TERMS = 4
# For each axis of a new array, the axis of the old one that it is, or None.
Axes = tuple[int | None, ...]


class Chosen(NamedTuple):
    """The elements for which a condition picks this one of so many branches."""

    condition: Atom
    branch: int
    branches: int


class View(NamedTuple):
    """A mask along other axes. An element is live if any that it stands for is."""

    mask: Any
    axes: Axes


class Carried(NamedTuple):
    """The elements of an operand that a linear step takes to the live ones of its result."""

    mask: Any
    eqn: JaxprEqn
    position: int


Mask = frozenset[frozenset[Chosen | View | Carried]] | None


def chosen(program: Program, select: JaxprEqn, branch: int) -> Mask:
    """The mask of one branch. A broadcast of the condition is undone, so that it stays small."""
    condition, views = select.invars[0], []
    if isinstance(condition, Literal):
        return None
    while (eqn := program.source_of(condition)) and eqn.primitive is lax.broadcast_in_dim_p:
        if isinstance(eqn.invars[0], Literal):
            return None
        condition = eqn.invars[0]
        views.append(forward_axes(eqn))
    mask = _of(Chosen(condition, branch, len(select.invars) - 1))
    return functools.reduce(viewed, views[::-1], mask)


def _of(literal: Chosen | View | Carried) -> Mask:
    return frozenset([frozenset([literal])])


def viewed(mask: Mask, axes: Axes | None) -> Mask:
    return None if mask is None or axes is None else _of(View(mask, axes))


def carried(mask: Mask, eqn: JaxprEqn, position: int) -> Mask:
    return None if mask is None else _of(Carried(mask, eqn, position))


def both(a: Mask, b: Mask) -> Mask:
    if a is None or b is None:
        return a or b
    terms = frozenset(x | y for x in a for y in b)
    return terms if len(terms) <= _MOST_TERMS else b


def either(masks: Iterable[Mask]) -> Mask:
    terms: set[frozenset[Any]] = set()
    for mask in masks:
        if mask is None:
            return None
        terms |= mask
    while merged := next((new for term in terms for new in _resolved(term, terms)), None):
        terms.add(merged[0])
    kept = frozenset(term for term in terms if not any(other < term for other in terms))
    return kept if frozenset() not in kept and len(kept) <= _MOST_TERMS else None


def _resolved(term: frozenset[Any], terms: set[frozenset[Any]]) -> list[tuple[frozenset[Any]]]:
    """The term without a literal, if it is there with each branch in that literal's place."""
    found = []
    for literal in term:
        rest = term - {literal}
        if rest not in terms and all(rest | {x} in terms for x in _siblings(literal) or [None]):
            found.append((rest,))
    return found


def _siblings(literal: Any) -> list[Any]:
    """The literals that cover every element between them, of which this is one; or none."""
    if isinstance(literal, Chosen):
        return [literal._replace(branch=i) for i in range(literal.branches)]
    if isinstance(literal, View) and len(inner := literals(literal.mask)) == 1:
        return [literal._replace(mask=_of(x)) for x in _siblings(*inner)]
    return []


def literals(mask: Mask) -> list[Any]:
    return [literal for term in mask or () for literal in term]


def conditions(mask: Mask) -> set[Atom]:
    each = ({x.condition} if isinstance(x, Chosen) else conditions(x.mask) for x in literals(mask))
    return set().union(*each)


def varying(mask: Mask) -> set[int]:
    """The axes along which it may change."""

    def of(x: Any) -> Iterable[int]:
        if isinstance(x, View):
            inner = varying(x.mask)
            return (i for i, old in enumerate(x.axes) if old in inner)
        shape = shape_of(x.condition if isinstance(x, Chosen) else x.eqn.invars[x.position])
        return (i for i, size in enumerate(shape) if size != 1)

    return {axis for x in literals(mask) for axis in of(x)}


def forward_axes(eqn: JaxprEqn) -> Axes | None:
    """For each axis of the result of a reduction or a change of layout, that of its operand."""
    if (reduced := reduced_axes(eqn)) is not None:
        return tuple(i for i in range(len(shape_of(eqn.invars[0]))) if i not in reduced)
    places = moved_axes(eqn) if kinds.has(eqn, Kind.LAYOUT) else None
    if places is None:
        return None
    kept = {new: old for old, new in enumerate(places) if shape_of(eqn.invars[0])[old] != 1}
    return tuple(map(kept.get, range(len(shape_of(eqn.outvars[0])))))


def backward_axes(eqn: JaxprEqn) -> Axes | None:
    """The reverse of `forward_axes`."""
    if (axes := forward_axes(eqn)) is None:
        return None
    return tuple(axes.index(i) if i in axes else None for i in range(len(shape_of(eqn.invars[0]))))


class Masks:
    """Adds the equations that compute masks. `early` gives a variable at the builder's place."""

    def __init__(self, builder: Builder, early: Callable[[Atom], Atom]) -> None:
        self._builder, self._early = builder, early
        self._known: dict[Any, Atom] = {}
        self.conditions: set[Atom] = set()  # Those that have been needed.

    def atom(self, mask: Any) -> Atom:
        """A boolean that can be broadcast to the masked value."""
        if mask not in self._known:
            self._known[mask] = self._computed(mask)
        return self._known[mask]

    def _computed(self, x: Any) -> Atom:
        add = self._builder.add
        if isinstance(x, Chosen):
            self.conditions.add(x.condition)
            return add(functools.partial(_picks, x.branch), self._early(x.condition))
        if isinstance(x, View):
            return add(functools.partial(_along, x.axes), self.atom(x.mask))
        if isinstance(x, Carried):
            indices = [self._early(each) for each in x.eqn.invars if not is_float(each)]
            return add(
                functools.partial(_taken_back, x.eqn, x.position), self.atom(x.mask), *indices
            )
        join = operator.or_ if isinstance(next(iter(x)), frozenset) else operator.and_
        return add(lambda *parts: functools.reduce(join, parts), *map(self.atom, x))


def _picks(branch: int, condition: Array) -> Array:
    if condition.dtype == bool:
        return condition if branch else ~condition
    return condition == branch


def _along(axes: Axes, mask: Array) -> Array:
    if not mask.ndim:
        return mask
    kept = [old for old in axes if old is not None]
    mask = mask.any(tuple(i for i in range(mask.ndim) if i not in kept))
    mask = lax.transpose(mask, [sorted(kept).index(old) for old in kept])
    return lax.expand_dims(mask, [i for i, old in enumerate(axes) if old is None])


def _taken_back(eqn: JaxprEqn, position: int, mask: Array, *indices: Array) -> Array:
    def step(*floats: Array) -> Sequence[Array]:
        rest, given = iter(floats), iter(indices)
        return jaxprs.bind(eqn, [next(rest if is_float(x) else given) for x in eqn.invars])

    types = [type_of(x) for x in eqn.invars if is_float(x)]
    result = type_of(eqn.outvars[0])
    ones = jnp.broadcast_to(mask, result.shape).astype(result.dtype)
    place = sum(map(is_float, eqn.invars[:position]))
    return jax.linear_transpose(step, *types)([ones])[place] != 0
