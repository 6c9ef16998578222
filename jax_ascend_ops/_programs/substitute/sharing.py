"""Finds equations that one operator with several results can serve, as sincos does sin and cos."""

import collections
import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jax_ascend_ops import _table
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import rounding
from jax_ascend_ops._core.definition import Function, Operator
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._programs.ir import notes
from jax_ascend_ops._programs.ir.program import Program, operands_key, type_of
from jax_ascend_ops._programs.substitute import operators, policy
from jax_ascend_ops._programs.substitute.cpu import loops
from jax_ascend_ops._programs.substitute.cpu.loops import flatten_short_rows
from jax_ascend_ops._programs.substitute.job import Job


def share_operands(program: Program, job: Job) -> Program:
    """Lets the sine and the cosine of one value share their work.

    If both end in one loop, each becomes a part of the joint operator, and LLVM merges the two.
    Otherwise the joint operator is called once, and stores its results.
    """
    kernels = operators.placed(program)
    ends = loops.ends(program, kernels)
    places = {eqn: i for i, eqn in enumerate(program.eqns)}
    changed: dict[JaxprEqn, JaxprEqn | None] = {}
    for joint, eqns in _groups(kernels, job.policy.mode):
        if len({ends[eqn.outvars[0]] for eqn in eqns}) == 1:
            for i, eqn in enumerate(eqns):
                changed[eqn] = eqn.replace(params=eqn.params | {"operator": _part(joint, i)})
        elif not (flatten_short_rows in job.passes and loops.must_stay_apart(program, eqns[0])):
            first, *later = sorted(eqns, key=places.__getitem__)
            changed |= dict.fromkeys(later)
            changed[first] = notes.noted(
                first, (n for eqn in later for n in notes.on(eqn))
            ).replace(
                params=first.params | {"operator": joint}, outvars=[eqn.outvars[0] for eqn in eqns]
            )
    return program.having(filter(None, (changed.get(eqn, eqn) for eqn in program.eqns)))


def _groups(
    kernels: Mapping[JaxprEqn, Operator], mode: Mode
) -> Iterator[tuple[Operator, list[JaxprEqn]]]:
    """Each operator with several results that can serve, and an equation for each result."""
    by_operands: dict[Hashable, dict[Function, JaxprEqn]] = collections.defaultdict(dict)
    for eqn, operator in kernels.items():
        # Complex results share nothing, and narrow ones are looked up.
        if type_of(eqn.outvars[0]).dtype in (np.float32, np.float64):
            by_operands[operands_key(eqn), eqn.ctx][operator] = eqn
    for joint in (op for op in _table.OPERATORS.values() if op.parts and not op.prepare):
        for found in by_operands.values():
            if found.keys() >= set(joint.parts):
                eqns = [found.pop(function) for function in joint.parts]
                if not policy.refusal(joint, mode, type_of(eqns[0].outvars[0]).dtype):
                    yield joint, eqns


@functools.cache
def _part(joint: Operator, index: int) -> Operator:
    """One result of `joint`, bit for bit, as an operator that can be fused into its consumer.

    `joint` itself always stores its results. When all its parts stand in one loop, the compiler
    computes what they have in common once, and stores nothing.
    """

    def formula(arithmetic: Arithmetic, _: Any, *operands: Array) -> Sequence[Array]:
        if arithmetic.fits.operator:  # Correct rounding takes the coefficients of the whole.
            arithmetic = arithmetic.changed("fits", operator=joint.name)
        return [rounding.rounded(joint, joint.formula, arithmetic, *operands)[index]]

    own = joint.parts[index]
    return dataclasses.replace(
        joint,
        name=f"{own.name}_of_{joint.name}",
        formula=formula,
        rounds_itself=True,
        partials=own.partials,
        parts=(),
    )
