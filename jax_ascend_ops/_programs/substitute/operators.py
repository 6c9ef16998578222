"""Chooses the operator for each of JAX's primitives, and holds its place until the program runs."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import JaxprEqn, Primitive, Var

from jax_ascend_ops._core import calls, promotion
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._programs.ir import kinds, notes, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, reduced_axes, shape_of, type_of, variables
from jax_ascend_ops._programs.ir.rewriting import Macro
from jax_ascend_ops._programs.substitute import exponentials, policy, saturation
from jax_ascend_ops._programs.substitute.job import Job
from jax_ascend_ops._programs.substitute.saturation import Use

LACKING = "we have no such operator"


def _call(
    *operands: Any,
    operator: Operator,
    mode: Mode,
    types: Sequence[Any],
    weak: bool,
    flat: bool,
    in_row: bool = False,
) -> Sequence[Array]:
    """Calls an operator. If `flat`, its operands' last two axes are joined for the call."""
    arrays = list(map(lax.convert_element_type, operands, types))
    given = [x.reshape(*x.shape[:-2], -1) for x in arrays] if flat else arrays
    results = jax.tree.leaves(calls.planned_call(operator, mode, *given, in_row=in_row))
    results = [y.reshape(arrays[0].shape) for y in results] if flat else results
    return [promotion.weakened(y) if weak else y for y in results]


operator_p = Macro("ascend_operator", _call)
operator_p.def_abstract_eval(lambda first, *_, **__: [first.update(weak_type=False)])


def placeholder(operator: Operator, mode: Mode, *operands: Array) -> Array:
    """Traces an equation that stands for a call of the operator."""
    arrays = promotion.broadcast(*operands)
    params = {"types": tuple(x.dtype for x in arrays), "weak": False, "flat": False}
    return Primitive.bind(operator_p, *arrays, operator=operator, mode=mode, **params)[0]


def placed(program: Program) -> dict[JaxprEqn, Operator]:
    """The live equations that stand for a call of an operator."""
    return {eqn: eqn.params["operator"] for eqn in program.live if eqn.primitive is operator_p}


def choose_operators(program: Program, job: Job) -> Program:
    """Puts a placeholder for each primitive that is replaced, and a note on each that might be."""
    uses = saturation.uses(program, job.use)
    left = dict.fromkeys(exponentials.merged(program, job.policy.mode), exponentials.MERGED)
    left |= dict.fromkeys(exponentials.in_softmax(program, job.policy), exponentials.IN_SOFTMAX)
    left |= dict.fromkeys(job.policy.declined(program), policy.NOT_NAMED)

    def chosen(eqn: JaxprEqn) -> JaxprEqn:
        if job.policy.only_reports and notes.on(eqn):
            return eqn
        if (operator := policy.operator_for(eqn)) is None:
            return eqn if notes.on(eqn) else notes.noted(eqn, _notes_on_the_rest(eqn, job))
        if reason := job.policy.why_left(eqn) or left.get(eqn):
            repeated = any(each == operator.name and not each.formula for each in notes.on(eqn))
            return eqn if repeated else notes.noted(eqn, [notes.note(operator.name, eqn, reason)])
        eqn = notes.noted(eqn, [notes.note(operator.name, eqn, None)])
        if saturation.of(eqn, uses) is Use.COMPLEMENT:
            operator = saturation.with_cancelling_slope(operator)
        params: dict[str, Any] = {"operator": operator, "mode": job.policy.mode, "flat": False}
        params["types"] = tuple(type_of(x).dtype for x in eqn.invars)
        params["weak"] = type_of(eqn.outvars[0]).weak_type
        return eqn.replace(primitive=operator_p, params=params)

    return program.having(map(chosen, program.eqns))


def mark_rows(program: Program, _: Job) -> Program:
    """Marks the operators that read a reduction along rows, so that a GPU can fuse the two."""
    follows, eqns = set[Var](), []
    for eqn in program.eqns:
        reads = not follows.isdisjoint(variables(eqn.invars))
        if reads and eqn.primitive is operator_p:
            eqn = eqn.replace(params=eqn.params | {"in_row": True})
        reduces = kinds.has(eqn, Kind.REDUCTION) and reduced_axes(eqn) == (
            len(shape_of(eqn.invars[0])) - 1,
        )
        if reduces or (reads and kinds.has(eqn, Kind.ELEMENTWISE | Kind.LAYOUT)):
            follows.update(eqn.outvars)
        eqns.append(eqn)
    return program.having(eqns)


def _notes_on_the_rest(eqn: JaxprEqn, job: Job) -> list[notes.Note]:
    """The notes on a function that we lack, or on all that is in a body that stays closed."""
    reason = job.policy.why_closed(eqn)
    found = []
    for inner, _, traceback in walking.walk([eqn]) if reason else ():
        if operator := policy.operator_for(inner):
            found.append(notes.note(operator.name, inner, reason, caller=traceback))
        elif policy.is_inexact(inner):
            found.append(notes.note(inner.primitive.name, inner, LACKING, caller=traceback))
    return found
