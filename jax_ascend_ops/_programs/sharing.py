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
from jax_ascend_ops._programs import graph, policy


def groups(
    program: graph.Graph, kernels: Mapping[JaxprEqn, Operator], mode: Mode
) -> Iterator[tuple[Operator, list[JaxprEqn]]]:
    """Each such operator, with an equation for each of its results."""
    by_operands: dict[Hashable, dict[Function, JaxprEqn]] = collections.defaultdict(dict)
    for eqn in program.live:
        # Complex results share nothing, and narrow ones are looked up.
        if eqn in kernels and graph.type_of(eqn.outvars[0]).dtype in (np.float32, np.float64):
            by_operands[graph.operands_key(eqn), eqn.ctx][kernels[eqn]] = eqn
    for joint in (op for op in _table.OPERATORS.values() if op.parts and not op.prepare):
        for found in by_operands.values():
            if found.keys() >= set(joint.parts):
                eqns = [found.pop(function) for function in joint.parts]
                if not policy.refusal(joint, mode, graph.type_of(eqns[0].outvars[0]).dtype):
                    yield joint, eqns


@functools.cache
def part(joint: Operator, index: int) -> Operator:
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
