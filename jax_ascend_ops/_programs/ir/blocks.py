"""Runs a program's large reductions a block at a time, so that their terms are never stored."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Read
from jax_ascend_ops._programs.ir import flattening, kinds, positions
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    is_real,
    reduced_axes,
    shape_of,
    type_of,
    variables,
)
from jax_ascend_ops._programs.ir.slices import Slicer

# In elements: the largest array that may be stored, and the size of a block of a larger one.
LARGEST, BLOCK = 2**22, 2**20
SHORTEST_ROW = 1024  # A loop over shorter pieces of rows would spend its time starting them.

# Takes the number of a first part and a number of parts, and gives results for just those.
_Piece = Callable[[Any, int], Sequence[Any]]


def are_needed(program: Program) -> bool:
    sizes = [math.prod(shape_of(x)) for eqn in program.eqns for x in (*eqn.invars, *eqn.outvars)]
    return all(isinstance(size, int) for size in sizes) and max(sizes, default=0) > LARGEST


def evaluate(program: Program, arguments: Sequence[Any]) -> list[Any]:
    """The results of a flat program with static shapes, which no transformation will follow."""
    # Every large array is also written out whole, and XLA drops those that nothing reads.
    slicer = Slicer(program, lambda var: var not in program.source or not _is_large(var))
    steps: dict[JaxprEqn, jaxprs.Step] = {
        eqn: functools.partial(_reduced, slicer, eqn)
        for eqn in program.live
        if reduced_axes(eqn) and _is_large(eqn.invars[0])
    }
    searches = (eqn for eqn in filter(positions.gains, program.live) if eqn not in steps)
    steps |= {eqn: functools.partial(positions.in_two_passes, eqn) for eqn in searches}
    return program.pruned()(*arguments, steps=steps)


def _is_large(var: jaxprs.Atom) -> bool:
    return math.prod(shape_of(var)) > LARGEST


def _reduced(slicer: Slicer, eqn: JaxprEqn, read: Read) -> Sequence[Any]:
    """Runs a reduction in blocks.

    It cuts along an axis that the reduction keeps if it can, and otherwise along a reduced one.
    """
    terms = [x for x in eqn.invars if shape_of(x)]
    shape, reduced = shape_of(terms[0]), reduced_axes(eqn) or ()
    for axis in sorted(range(len(shape)), key=reduced.__contains__):
        parts = math.gcd(*(slicer.most_parts(x, axis) for x in terms))
        count = max(BLOCK * parts // math.prod(shape), 1)
        if axis == len(shape) - 1:
            count = max(count, SHORTEST_ROW * parts // shape[axis])
        if count < parts and not (axis in reduced and _starts_only_once(eqn)):
            break
    else:
        return jaxprs.as_written(eqn, read)
    initial, result = [read(x) for x in eqn.invars[len(terms) :]], type_of(eqn.outvars[0])
    finds_place = eqn.primitive in (lax.argmax_p, lax.argmin_p) and axis in reduced
    # The blocks' own totals must not be rounded to a narrow type.
    rounds = kinds.has(eqn, Kind.SUM | Kind.PRODUCT | Kind.BILINEAR) and is_real(eqn.outvars[0])
    widens = rounds and axis in reduced and result.dtype.itemsize < 4
    own = eqn.replace(params=eqn.params | {"preferred_element_type": None})

    def piece(first: Any, count: int) -> Sequence[Any]:
        def whole(first: Any) -> Sequence[Any]:
            block = slicer(read, terms, axis, parts, first, count)
            if widens:
                wide = [x.astype(np.float32) for x in block]
                return jaxprs.bind(own if block[1:] else eqn, wide)
            results = jaxprs.bind(eqn, [*block, *initial])
            if not finds_place:
                return results
            extreme = jnp.max if eqn.primitive is lax.argmax_p else jnp.min
            offset = (first * (shape[axis] // parts)).astype(results[0].dtype)
            return [extreme(block[0], axis), results[0] + offset]

        closed = jax.make_jaxpr(whole)(first)  # A block may still be large.
        return evaluate(flattening.flatten(closed, flattening.is_mere_call), [first])

    with jax.enable_x64(jax.enable_x64.value or shape[axis] > np.iinfo(np.int32).max):
        if axis not in reduced:
            return _joined(piece, parts, count, axis - sum(i < axis for i in reduced))
        stacked = _stacked(piece, parts, count)
    if eqn.primitive is lax.dot_general_p:
        return [lax.reduce_sum(stacked[0], [0]).astype(result.dtype)]
    axes = {key: (0,) for key in ("axes", "dimensions") if key in eqn.params}
    along_first = eqn.replace(params=eqn.params | axes)
    if finds_place:
        (best,) = jaxprs.bind(along_first, stacked[:1])
        return [jnp.take_along_axis(stacked[1], best[None], 0)[0]]
    totals = jaxprs.bind(along_first, [*stacked, *initial])
    return [totals[0].astype(result.dtype)] if widens else totals


def _starts_only_once(eqn: JaxprEqn) -> bool:
    """Whether it is `lax.reduce` with initial values that must not be applied for each block."""
    initial = [x for x in eqn.invars if not shape_of(x)]
    if not initial or variables(initial):
        return bool(initial)
    values = [np.asarray(cast(Literal, x).val, type_of(x).dtype) for x in initial]
    with jax.core.eval_context():
        twice = jaxprs.evaluate(eqn.params["jaxpr"], values * 2)
        return not all(map(np.array_equal, twice, values))


def _stacked(piece: _Piece, parts: int, count: int) -> list[Any]:
    """Each block's results, along a new first axis."""
    whole = parts - parts % count
    results = lax.map(lambda first: piece(first, count), jnp.arange(0, whole, count))
    if whole == parts:
        return results
    last = piece(jnp.asarray(whole), parts - whole)
    return [jnp.concatenate([ys, y[None]]) for ys, y in zip(results, last, strict=True)]


def _joined(piece: _Piece, parts: int, count: int, axis: int) -> list[Any]:
    """The blocks' results, end to end along `axis`. The last block overlaps the one before."""
    firsts = jnp.minimum(jnp.arange(0, parts, count), parts - count)
    one = jax.make_jaxpr(lambda first: piece(first, count))(firsts[0])

    def step(results: list[Any], first: Any) -> tuple[list[Any], None]:
        return [
            compiler.updated(result, y.astype(result.dtype), first * (y.shape[axis] // count), axis)
            for result, y in zip(results, jaxprs.evaluate(one, [first]), strict=True)
        ], None

    def blank(y: Any) -> Any:
        shape = (*y.shape[:axis], y.shape[axis] // count * parts, *y.shape[axis + 1 :])
        # To update part of a bfloat16 array, XLA would convert all of it and back.
        narrow = jnp.issubdtype(y.dtype, jnp.floating) and y.dtype.itemsize < 4
        return compiler.blank_for(y, shape, np.float32 if narrow else y.dtype)

    example = jaxprs.evaluate(one, [firsts[0]])  # Read only for its types, so never computed.
    results, _ = lax.scan(step, list(map(blank, example)), firsts)
    return [result.astype(y.dtype) for result, y in zip(results, example, strict=True)]
