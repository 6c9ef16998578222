"""A masked element adds nothing to a gradient.

A select gives the branch that it drops a cotangent of 0, and 0 times an infinite or NaN slope is
NaN. So each step that feeds only dropped branches has the tangents of its operands masked. A slope
that the program really selects stays as it is.
"""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal, Var, primitives

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import kinds, notes, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    has_state,
    is_elementwise,
    is_float,
    is_transposed,
    shape_of,
    variables,
)
from jax_ascend_ops._programs.ir.rewriting import Builder, Macro
from jax_ascend_ops._programs.stabilize import liveness
from jax_ascend_ops._programs.stabilize.liveness import Mask, Masks
from jax_ascend_ops._programs.substitute.job import Job

NAME = "where"
# Their slopes are constants, or are chosen among constants.
_LINEAR = Kind.ADDITION | Kind.MOVE | Kind.SUM | Kind.DECISION
_ALSO_LINEAR = "abs clamp complex conj convert_element_type imag max min real reduce_precision"
_CARRIED = "concatenate cumsum dynamic_slice gather pad reshape rev slice stack tile"


@jax.custom_jvp
def _masked(x: Array, mask: Array) -> Array:
    """`x`, broadcast along the mask. Only its tangent is masked."""
    return jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, mask.shape))


@_masked.defjvp
def _(operands: Sequence[Array], tangents: Sequence[Array]) -> Any:
    return _masked(*operands), jnp.where(operands[1], tangents[0], 0)


_masked_p = Macro("ascend_masked", lambda x, mask: [_masked(x, mask)])


def mask_tangents(program: Program, job: Job) -> Program:
    """Masks the tangents that enter each step which could spoil a gradient where it is dropped."""
    if not _applies(job) or not any(map(_is_select, program.live)):
        return program
    live = _live_elements(program, dict.fromkeys(variables(program.results)))
    builder, copies = Builder(), dict[Var, Var]()
    ready = {*program.inputs, *program.consts}

    def early(atom: Atom) -> Atom:
        """A condition may come after the step that it masks, or depend on it. XLA merges copies."""
        needed = program.upstream([atom], lambda eqn: eqn.outvars[0] not in ready)
        missing = {eqn for var, eqn in needed.items() if var not in ready and var not in copies}
        for eqn in (eqn for eqn in program.eqns if eqn in missing):
            if has_state(eqn):
                raise _TooLate
            operands = [
                x if isinstance(x, Literal) or x in ready else copies[x] for x in eqn.invars
            ]
            copies.update((var, Var(var.aval)) for var in eqn.outvars)
            builder.eqns.append(
                eqn.replace(invars=operands, outvars=[copies[v] for v in eqn.outvars])
            )
        return atom if isinstance(atom, Literal) or atom in ready else copies[atom]

    masks = Masks(builder, early)
    for eqn in program.eqns:
        builder.like = eqn
        if mask := _of_results(live, eqn):
            with contextlib.suppress(_TooLate):
                eqn = _guarded(program, eqn, mask, masks, builder)
        if _is_select(eqn) and not any(note.formula for note in notes.on(eqn)):
            used = bool(masks.conditions & liveness.conditions(liveness.chosen(program, eqn, 0)))
            eqn = notes.noted(eqn, [notes.note(NAME, eqn, None, "where(c, a, b)")] * used)
        builder.eqns.append(eqn)
        ready.update(eqn.outvars)
    return builder.program(program)


class _TooLate(Exception):
    """A condition depends on an effect that has not yet taken place."""


def _applies(job: Job) -> bool:
    return job.policy.allows(NAME) and not any(map(_is_safe, job.enclosing))


def _is_safe(eqn: JaxprEqn) -> bool:
    return any(note.is_safe for note in notes.on(eqn))


def _is_select(eqn: JaxprEqn) -> bool:
    return eqn.primitive is lax.select_n_p and is_float(eqn.outvars[0])


def _of_results(live: dict[Var, Mask], eqn: JaxprEqn) -> Mask:
    return live.get(eqn.outvars[0]) if len(eqn.outvars) == 1 else None


def _live_elements(program: Program, live: dict[Var, Mask]) -> dict[Var, Mask]:
    """Adds to the masks of the results one for each variable that a tangent can pass through."""
    for eqn in reversed(program.live):
        if eqn.primitive.name == "stop_gradient" or not any(var in live for var in eqn.outvars):
            continue
        for var, mask in zip(
            eqn.invars, _of_operands(program, eqn, _of_results(live, eqn)), strict=True
        ):
            if isinstance(var, Var) and is_float(var):
                live[var] = liveness.either([live[var], mask]) if var in live else mask
    return live


def _of_operands(program: Program, eqn: JaxprEqn, mask: Mask) -> Sequence[Mask]:
    count, name = len(eqn.invars), eqn.primitive.name
    if _is_select(eqn) and not _is_safe(eqn) and not _is_dropout(program, eqn):
        branches = (liveness.chosen(program, eqn, i) for i in range(count - 1))
        return [None, *(liveness.both(mask, each) for each in branches)]
    if mask is None or name == "pvary":
        return [None] * count
    if is_elementwise(eqn) or kinds.has(eqn, Kind.IDENTITY):
        return [_fitted(mask, x, eqn) for x in eqn.invars]
    if eqn.primitive is lax.dot_general_p:
        return [liveness.viewed(mask, _rows(eqn, i, mask)) for i in range(2)]
    if (axes := liveness.backward_axes(eqn)) is not None and count == 1:
        return [liveness.viewed(mask, axes)]
    if name in _CARRIED.split():
        return [liveness.carried(mask, eqn, i) for i in range(count)]
    if kinds.has(eqn, Kind.CALL):
        body = Program.of(*walking.bodies(eqn))
        inner = _live_elements(_without_selects(body), dict.fromkeys(variables(body.results), mask))
        found = [inner.get(var) for var in body.inputs]
        return [None if _is_carried(each) else each for each in found]
    return [None] * count


def _without_selects(body: Program) -> Program:
    """The conditions inside a call are out of reach, so each select counts as a plain step."""
    return body.having(e.replace(primitive=lax.add_p) if _is_select(e) else e for e in body.eqns)


def _is_carried(mask: Mask) -> bool:
    inner = (x for x in liveness.literals(mask) if not isinstance(x, liveness.Chosen))
    return any(isinstance(x, liveness.Carried) or _is_carried(x.mask) for x in inner)


def _fitted(mask: Mask, operand: Atom, eqn: JaxprEqn) -> Mask:
    """The mask of an elementwise step's operand, which may be broadcast."""
    shape = shape_of(operand)
    if shape == shape_of(eqn.outvars[0]):
        return mask
    return liveness.viewed(mask, tuple(None if size == 1 else i for i, size in enumerate(shape)))


def _rows(dot: JaxprEqn, side: int, mask: Mask) -> liveness.Axes | None:
    """Where an operand's axes are in the product, if the mask takes whole rows of that operand."""
    summed, batch = dot.params["dimension_numbers"]
    free = [
        [axis for axis in range(len(shape_of(x))) if axis not in (*summed[i], *batch[i])]
        for i, x in enumerate(dot.invars)
    ]
    places = {axis: i for i, axis in enumerate(batch[side])}
    places |= {axis: i + len(batch[0]) + side * len(free[0]) for i, axis in enumerate(free[side])}
    rank, varying = len(shape_of(dot.invars[side])), liveness.varying(mask)
    return tuple(map(places.get, range(rank))) if varying <= {*places.values()} else None


def _is_dropout(program: Program, select: JaxprEqn) -> bool:
    """Whether its condition is drawn at random, and has nothing to do with what it drops."""
    steps = program.upstream(select.invars[:1], _is_local)
    if not any(eqn and eqn.primitive is primitives.random_bits_p for eqn in steps.values()):
        return False
    return not any(
        var in steps for var in program.upstream(select.invars[1:], _is_local) if shape_of(var)
    )


def _is_local(eqn: JaxprEqn) -> bool:
    return is_elementwise(eqn) or kinds.has(eqn, Kind.LAYOUT | Kind.IDENTITY)


def _may_spoil(eqn: JaxprEqn) -> bool:
    """Whether its slope depends on its operands' values, and so may be infinite or NaN."""
    name, operands = eqn.primitive.name, eqn.invars
    if kinds.has(eqn, Kind.CALL):
        return any(_may_spoil(inner) for body in walking.bodies(eqn) for inner in body.eqns)
    if (
        kinds.has(eqn, _LINEAR)
        or name in _ALSO_LINEAR.split()
        or not any(map(is_float, eqn.outvars))
    ):
        return False
    if name == "div":
        return isinstance(operands[1], Var)
    return name != "mul" or len(variables(operands)) > 1


def _guarded(
    program: Program, eqn: JaxprEqn, mask: Mask, masks: Masks, builder: Builder
) -> JaxprEqn:
    """The equation, reading masked operands."""
    if not _may_spoil(eqn):
        return eqn
    wanted = [mask] * len(eqn.invars) if is_elementwise(eqn) else _of_operands(program, eqn, mask)
    if eqn.primitive is lax.dot_general_p:
        sides = tuple(i for i, each in enumerate(wanted) if liveness.varying(each))
        operands = [*eqn.invars, *(masks.atom(wanted[i]) for i in sides)]
        params = {"dot": eqn, "sides": sides}
        return eqn.replace(primitive=_product_p, invars=operands, params=params) if sides else eqn
    operands = list(eqn.invars)
    for i, (x, each) in enumerate(zip(eqn.invars, wanted, strict=True)):
        if each and isinstance(x, Var) and is_float(x) and not _is_guarded(program, x, each):
            operands[i] = builder.add_macro(_masked_p, x, masks.atom(each))
    return eqn.replace(invars=operands)


def _is_guarded(program: Program, x: Var, mask: Mask) -> bool:
    """Whether the program has made the operand safe itself, by a select on the same condition."""
    eqn = program.source.get(x)
    if not eqn or not _is_select(eqn) or len(liveness.literals(mask)) > 1:
        return False
    return any(liveness.chosen(program, eqn, i) == mask for i in range(len(eqn.invars) - 1))


def _product(*operands: Array, dot: JaxprEqn, sides: Iterable[int]) -> Sequence[Array]:
    """A matrix product, whose masked rows add nothing to the gradient of the other operand."""

    @jax.custom_jvp
    def product(a: Array, b: Array, *_: Array) -> Array:
        return jaxprs.bind(dot, [a, b])[0]

    @functools.partial(product.defjvp, symbolic_zeros=True)
    def _(operands: Sequence[Array], tangents: Sequence[Any]) -> Any:
        factors = list(operands[:2])
        for side, mask in zip(sides, operands[2:], strict=True):
            factors[side] = jnp.where(mask, factors[side], 0)
        zero = jax.custom_derivatives.SymbolicZero
        pairs = [tangents[0], factors[1]], [factors[0], tangents[1]]
        terms = [jaxprs.bind(dot, p)[0] for p in pairs if not any(type(x) is zero for x in p)]
        return product(*operands), functools.reduce(lax.add, terms)

    return [product(*operands)]


_product_p = Macro("ascend_masked_product", _product)


def mask_cotangents(program: Program, job: Job) -> Program:
    """In a program that is already a gradient, keeps a dropped branch's cotangent at zero."""
    if not _applies(job):
        return program
    builder, nonzero = Builder(), dict[Var, Mask]()
    masks = Masks(builder, lambda atom: atom)
    for eqn in program.eqns:
        builder.like = eqn
        recomputed = "rematted_computation" in str(eqn.source_info.name_stack)
        backward = any(map(is_transposed, (*job.enclosing, eqn))) and not recomputed
        mask = _nonzero_elements(program, eqn, nonzero) if backward else None
        if mask:
            nonzero[eqn.outvars[0]] = mask
        if mask and kinds.has(eqn, Kind.MULTIPLICATION) and _may_spoil(eqn):
            builder.eqns.append(eqn.replace(outvars=[raw := Var(eqn.outvars[0].aval)]))
            builder.add(
                lambda m, y: jnp.where(m, y, 0), masks.atom(mask), raw, result=eqn.outvars[0]
            )
        else:
            builder.eqns.append(eqn)
    return builder.program(program)


def _nonzero_elements(program: Program, eqn: JaxprEqn, nonzero: dict[Var, Mask]) -> Mask:
    """Where the result of a step of the backward pass may be other than zero."""
    masks = [nonzero.get(x) if isinstance(x, Var) else None for x in eqn.invars]
    if _is_select(eqn):
        given = [i for i, x in enumerate(eqn.invars[1:]) if not program.is_zero(x)]
        if len(given) != 1 or _is_dropout(program, eqn):
            return None
        return liveness.both(masks[given[0] + 1], liveness.chosen(program, eqn, given[0]))
    if not any(masks) or len(eqn.outvars) != 1:
        return None
    if kinds.has(eqn, Kind.ADDITION):
        return liveness.either(masks)
    if eqn.primitive is lax.mul_p:
        return liveness.both(*masks)
    if eqn.primitive.name in ("div", "neg", "convert_element_type"):
        return masks[0]
    linear = kinds.has(eqn, Kind.LAYOUT) or eqn.primitive is lax.reduce_sum_p
    return liveness.viewed(masks[0], liveness.forward_axes(eqn)) if linear else None
