"""Correctly rounded matrix products.

A product of two floats is exact in float64, so a float64 matrix product is off by at most
K · 2^-53 · ‖row‖ · ‖column‖, in any order. Where both ends of that interval round alike, that is
the answer. The few other elements are summed exactly one by one, or if they are many, all are.
On a CPU, a large product is made tile by tile, so that what is widened stays in the cache.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._jax import features
from jax_ascend_ops._programs.ir.program import Program
from jax_ascend_ops._programs.reproducible import limbs, steps, totals

_SMALL = 2**14  # A product with so few multiplications is not worth a test.
_TILE = 2**18  # The elements of a tile, in the operands that are cut and in the result.
_NARROWEST = 256  # A tile that is narrower would read the other operand too often.
_MOST_TERMS = 2**22  # Of the elements that are repaired at one time.


class _State(NamedTuple):
    """A result's bits; the first doubtful element of each lane; and the most that any lane has."""

    flat: Array
    first: Array
    turns: Array


class _Operand:
    """One side of a product. `places` says where the axes that it keeps stand in the result."""

    def __init__(self, x: Array, summed: Sequence[int], batch: Sequence[int], start: int) -> None:
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        self.places = [*range(len(batch)), *range(start, start + len(free))]
        self.x, self._kept, self._axes = x, [*batch, *free], (summed, batch, start)
        self.sizes = {p: x.shape[axis] for p, axis in zip(self.places, self._kept, strict=True)}
        self.wide = steps.wide(steps.flushed(x))
        order = [*map(sorted(self._kept).index, self._kept)]
        self.norms = lax.sqrt(lax.reduce_sum(self.wide * self.wide, summed)).transpose(order)

    def tile(self, place: int, start: Array, size: int) -> "_Operand":
        """The part behind a tile of the result."""
        if place not in self.places:
            return self
        axis = self._kept[self.places.index(place)]
        part = lax.dynamic_slice_in_dim(self.x, start, size, axis, allow_negative_indices=False)
        return _Operand(part, *self._axes)

    def at(self, indices: Sequence[Array]) -> Array:
        """The rows behind these elements of the result."""
        rows = self.x.transpose([*self._kept, *self._axes[0]])
        if not self.places:
            return steps.flushed(rows).reshape(1, -1)
        chosen = rows.at[tuple(indices[i] for i in self.places)]
        rows = chosen.get(mode="clip", wrap_negative_indices=False)
        return steps.flushed(rows).reshape(len(rows), -1)


def fold_transposes(program: Program) -> Program:
    """Lets each product read what a transpose reads. A loop over tiles would have it stored."""

    def folded(eqn: JaxprEqn) -> JaxprEqn:
        operands, dimensions = list(eqn.invars), [*map(list, eqn.params["dimension_numbers"])]
        for side, source in enumerate(map(program.source_of, eqn.invars)):
            if source and source.primitive is lax.transpose_p:
                order = source.params["permutation"]
                summed, batch = (tuple(order[i] for i in axes[side]) for axes in dimensions)
                free = [axis for axis in order if axis not in summed + batch]
                if free == sorted(free):
                    operands[side] = source.invars[0]
                    dimensions[0][side], dimensions[1][side] = summed, batch
        params = eqn.params | {"dimension_numbers": tuple(map(tuple, dimensions))}
        return eqn.replace(invars=operands, params=params)

    return program.having(
        folded(e) if e.primitive is lax.dot_general_p else e for e in program.eqns
    )


@functools.partial(jax.jit, static_argnums=(2, 3, 4), inline=features.INLINE_LATE)
def dot(a: Array, b: Array, dimensions: Any, dtype: Any, on_one_cpu: bool) -> Array:
    (summed_a, summed_b), (batch_a, batch_b) = dimensions
    left = _Operand(a, summed_a, batch_a, len(batch_a))
    right = _Operand(b, summed_b, batch_b, len(left.places))
    shape = [size for _, size in sorted((left.sizes | right.sizes).items())]
    whole = functools.partial(_product, dimensions=dimensions, dtype=dtype, on_one_cpu=on_one_cpu)
    if not (on_one_cpu and shape and a.size and b.size):
        return whole(left, right)

    def elements(place: int) -> int:
        return math.prod(shape) + sum(s.x.size for s in (left, right) if place in s.places)

    place = max(range(len(shape)), key=lambda place: (shape[place] > 1, elements(place)))
    n, is_batch = shape[place], place < len(batch_a)
    narrowest = 1 if is_batch else min(_NARROWEST, 4 * math.prod(shape) // n)
    count = -(-n // max(narrowest, n * _TILE // elements(place)))
    if count == 1:
        return whole(left, right)
    size = -(-n // count)

    def add_tile(i: Array, y: Array) -> Array:
        start = jnp.minimum(i * size, n - size)  # The last may overlap the one before.
        part = whole(left.tile(place, start, size), right.tile(place, start, size))
        return compiler.updated(y, compiler.words(part), start, place)

    blank = compiler.words(compiler.blank_for(a, shape, dtype))
    tiled = lax.fori_loop(0, count, add_tile, blank)
    return lax.bitcast_convert_type(tiled, dtype)


def _product(
    left: _Operand, right: _Operand, dimensions: Any, dtype: Any, on_one_cpu: bool
) -> Array:
    multiply = functools.partial(lax.dot_general, dimension_numbers=dimensions)
    rough = multiply(left.wide, right.wide)
    length = math.prod(left.x.shape[axis] for axis in dimensions[0][0])
    if length <= 1 or not rough.size:
        return steps.rounded_sum(rough, dtype)
    index_type = np.int32 if rough.size < 2**30 else np.int64

    def exactly(elements: Array) -> Array:
        strides = [math.prod(rough.shape[i + 1 :]) for i in range(rough.ndim)]
        indices = [
            lax.rem(lax.div(elements, index_type(stride)), index_type(size))
            for stride, size in zip(strides, rough.shape, strict=True)
        ]
        products = steps.wide(left.at(indices)) * steps.wide(right.at(indices))
        precision = sum(jnp.finfo(side.x.dtype).nmant + 1 for side in (left, right))
        return totals.along(products, (1,), precision, dtype)

    if rough.size == 1 or rough.size * length <= _SMALL:
        return exactly(lax.iota(index_type, rough.size)).reshape(rough.shape)

    # The margin covers the roundings of the norms, and those of the interval's ends.
    reach = lax.broadcast_in_dim(
        left.norms * ((length + 4) * 1.001 * 2.0**-53), rough.shape, left.places
    )
    reach *= lax.broadcast_in_dim(right.norms, rough.shape, right.places)
    settled, doubtful = steps.settled(rough, reach, dtype)
    words = compiler.words(steps.one_nan(settled))
    mark = np.iinfo(words.dtype).max * np.ones((), words.dtype)  # Another NaN, for a doubt.
    words = jnp.where(doubtful, mark, words)

    # The elements are dealt into lanes, and each turn repairs the first doubtful one of every lane.
    lanes, most_turns = _plan(rough.size, length, left.x.size + right.x.size, on_one_cpu)

    def surveyed(flat: Array) -> _State:
        marked = jnp.pad(flat, (0, -rough.size % lanes)).reshape(lanes, -1) == mark
        places = lax.iota(index_type, marked.size).reshape(marked.shape)
        first, counts = compiler.reduce_together(
            (jnp.where(marked, places, rough.size), marked.astype(index_type)),
            (index_type(rough.size), index_type(0)),
            lambda a, b: (lax.min(a[0], b[0]), a[1] + b[1]),
            [1],
        )
        return _State(flat, first, counts.max())

    def repair(state: _State) -> _State:
        found, chosen = compiler.words(exactly(state.first)), state.flat.at[state.first]
        return surveyed(chosen.set(found, mode="drop", wrap_negative_indices=False))

    def one_by_one(state: _State) -> Array:
        return lax.while_loop(lambda state: state.turns > 0, repair, state).flat

    def all_at_once(state: _State) -> Array:
        exact = steps.rounded_sum(limbs.bilinear(multiply, left.x, right.x, length), dtype)
        return jnp.where(state.flat == mark, compiler.words(exact).ravel(), state.flat)

    state = surveyed(words.ravel())
    flat = lax.cond(state.turns > most_turns, all_at_once, one_by_one, state)
    return lax.bitcast_convert_type(flat, dtype).reshape(rough.shape)


def _plan(size: int, length: int, read: int, on_one_cpu: bool) -> tuple[int, int]:
    """How many lanes, and the number of turns beyond which it is quicker to redo the product.

    On a GPU a turn costs more than the elements in it do.
    """
    doubts = size * length**1.5 * 2.0**-26  # About so many, if the operands are normal deviates.
    wanted = max(1, min(doubts / 2 if on_one_cpu else 4 * doubts + 64, _MOST_TERMS / length, size))
    lanes = 2 ** int(math.log2(wanted))
    # Both are in nanoseconds, as measured on a CPU.
    turn, again = size / 4 + 6 * lanes * length + 5000, size * (length / 3 + 10) + 8 * read
    return lanes, max(1, int(again / turn))
