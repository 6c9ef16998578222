"""Which steps have spoilt each element of a value.

An element keeps a step's bit only while it is wrong. So an error that is masked, or that a larger
term swallows, reaches no result. A step takes the blame where the error jumps, and otherwise hands
on that of its operands.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.audit.tracked import Tracked
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind

# A step is at fault where its error is this many times that of any operand.
_JUMP = 4
NONE = np.uint32(0)


class Verdict(NamedTuple):
    """For each element of a result: its operands' blame, and whether the step is at fault."""

    inherited: Array
    own: Array

    def blame(self, result: Tracked, bit: Array, tolerance: float) -> Array:
        # A shadow of 0 may be one that float64 has lost as well.
        wrong = (result.error > tolerance / 2) | (result.shadow == 0)
        return jnp.where(wrong, jnp.where(self.own, bit, self.inherited), NONE)


def moved(eqn: JaxprEqn, operands: Sequence[Tracked]) -> Sequence[Array]:
    """The blame after a step that only moves elements."""
    if eqn.primitive.name in ("neg", "name"):
        return [operands[0].blame]
    params = eqn.params | ({"fill_value": 0} if "fill_value" in eqn.params else {})
    bits = [x.actual if x.blame is None else x.blame for x in operands]
    return jaxprs.bind(eqn.replace(params=params), bits)


def judged(
    eqn: JaxprEqn, operands: Sequence[Tracked], result: Tracked, tolerance: float
) -> Verdict:
    name, floats = eqn.primitive.name, [x for x in operands if x.shadow is not None]
    if kinds.has(eqn, Kind.ELEMENTWISE):
        return _elementwise(kinds.has(eqn, Kind.ADDITION), floats, result, tolerance)
    if kinds.has(eqn, Kind.REDUCTION) and kinds.has(eqn, Kind.SUM | Kind.EXTREME):
        inherited = _reduced(eqn, floats[0], result, tolerance)
    elif name == "dot_general" and len(floats) == 2:
        inherited = _by_rows(eqn, floats, result, tolerance)
    elif name == "scatter-add":
        base, indices, updates = operands
        where = indices.actual, updates.blame, eqn.params["dimension_numbers"]
        inherited = lax.scatter_max(base.blame, *where, mode=eqn.params["mode"])
    else:
        inherited = _mixed(floats, result, tolerance)
    infinite = _any([~jnp.isfinite(x.actual).all() for x in floats]) & jnp.isinf(result.actual)
    own = (inherited == 0) & (result.error > tolerance) & ~infinite
    if name == "reduce_prod":  # It may underflow in float64 too.
        own |= (result.shadow == 0) & (floats[0].actual != 0).all(eqn.params["axes"])
    return Verdict(inherited, own)


def _any(masks: Sequence[Array]) -> Array:
    return functools.reduce(operator.or_, masks, jnp.zeros((), bool))


def _elementwise(adds: bool, floats: Sequence[Tracked], y: Tracked, tolerance: float) -> Verdict:
    broken, error = ~jnp.isfinite(y.actual), y.error
    inherited, worst = jnp.zeros_like(y.actual, np.uint32), jnp.float32(0)
    for x in floats:
        if adds:
            counts = ~(x.miss <= tolerance / 4 * abs(y.shadow))
        else:
            counts = x.error > jnp.where(broken, 0.5, tolerance / 2)
        lost = (x.shadow == 0) & (broken | (y.shadow == 0))
        inherited |= jnp.where(counts | lost | ~jnp.isfinite(x.actual), x.blame, NONE)
        worst = jnp.maximum(worst, x.error)

    # A pole at 0 is nobody's fault, nor is an infinity that the program brings in as a mask.
    ordinary = ~_any([(x.actual == 0) | ~jnp.isfinite(x.actual) for x in floats])
    first_nan = jnp.isnan(y.actual) & ~_any([jnp.isnan(x.actual) for x in floats])
    first_broken = jnp.where(
        jnp.isnan(y.actual), first_nan & (inherited == 0), ordinary & (worst < 0.5)
    )
    jumps = (error > _JUMP * worst) & (worst < tolerance)
    drifts = (inherited == 0) & (error > tolerance)
    vanishes = ordinary & (y.actual == 0) & (y.shadow == 0) & bool(floats)
    return Verdict(inherited, jnp.where(broken, first_broken, jumps | drifts | vanishes))


def _reduced(eqn: JaxprEqn, x: Tracked, y: Tracked, tolerance: float) -> Array:
    axes = eqn.params["axes"]
    if kinds.has(eqn, Kind.SUM):
        count, total = x.actual.size / max(y.actual.size, 1), jnp.expand_dims(y.shadow, axes)
        counts = ~(x.miss * count <= tolerance / 2 * abs(total)) | (total == 0)
    else:
        chosen = (x.actual == jnp.expand_dims(y.actual, axes)) | jnp.isnan(x.actual)
        counts = chosen | (x.shadow == jnp.expand_dims(y.shadow, axes))
    return lax.reduce_or(jnp.where(counts, x.blame, NONE), axes)


def _telling(x: Tracked, axes: Sequence[int], tolerance: float) -> tuple[Array, Array]:
    """Two unions of blame along these axes.

    The first is over the finite elements whose error is large beside the norm. The second is over
    the elements that are not finite.
    """
    sound = jnp.isfinite(x.actual)
    sizes = jnp.where(sound & jnp.isfinite(x.shadow), abs(x.shadow), 0)
    norm = jnp.sqrt(jnp.mean(sizes**2, tuple(axes), keepdims=True))
    wrong = sound & (x.miss > tolerance / 4 * norm)
    finite, broken = (lax.reduce_or(jnp.where(w, x.blame, NONE), axes) for w in (wrong, ~sound))
    return finite, broken


def _by_rows(eqn: JaxprEqn, floats: Sequence[Tracked], y: Tracked, tolerance: float) -> Array:
    """An element of a matrix product inherits from its own row and column."""
    inherited, start = jnp.asarray(NONE), len(eqn.params["dimension_numbers"][1][0])
    for x, summed, batch in zip(floats, *eqn.params["dimension_numbers"], strict=True):
        kept = [axis for axis in range(x.actual.ndim) if axis not in summed]
        order = [*batch, *(axis for axis in kept if axis not in batch)]
        places = [*range(len(batch)), *range(start, start := start + len(kept) - len(batch))]
        finite, broken = (
            lax.broadcast_in_dim(bits.transpose([*map(kept.index, order)]), y.actual.shape, places)
            for bits in _telling(x, summed, tolerance)
        )
        inherited |= jnp.where(jnp.isfinite(y.actual), finite, broken)
    return inherited


def _mixed(floats: Sequence[Tracked], y: Tracked, tolerance: float) -> Array:
    """For a step such as a convolution, every element inherits from the whole of each operand."""
    each = (_telling(x, range(x.actual.ndim), tolerance) for x in floats)
    chosen = (jnp.where(jnp.isfinite(y.actual), finite, broken) for finite, broken in each)
    return functools.reduce(operator.or_, chosen, jnp.asarray(NONE))


def _union(where: Array, x: Tracked) -> Array:
    return lax.reduce_or(jnp.where(where, x.blame, NONE), range(where.ndim))


def carried_through(floats: Sequence[Tracked], y: Array) -> Array:
    """The blame after a step that has no shadow. Only that of an infinity or a NaN gets through."""
    unions = (_union(~jnp.isfinite(x.actual), x) for x in floats)
    return jnp.where(jnp.isfinite(y), NONE, functools.reduce(operator.or_, unions, NONE))
