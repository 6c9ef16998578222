"""Correctly rounded sums along axes.

One pass gives the float64 sum, and the range of the terms' exponents. That nearly always shows the
sum to be exact, or so close that its rounding is settled. Only otherwise are the limbs summed.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._core import sums
from jax_ascend_ops._jax import features
from jax_ascend_ops._programs.reproducible import limbs, steps

# One loop adds a run of terms. Along the last axis it is vectorised, and a shorter run has a
# tighter bound. Across rows it is unrolled, and the loop around it is vectorised.
_RUNS_ALONG, _RUNS_ACROSS = range(1024, 63, -1), (8, 7, 6, 9, 10, 5, 4)


def _in_runs(x: Array, axis: int) -> Array:
    """`x` with this axis split in two, after any padding with zeros."""
    n, along = x.shape[axis], math.prod(x.shape[axis + 1 :]) == 1
    runs = _RUNS_ALONG if along else _RUNS_ACROSS
    run = n if n <= 2 * runs[0] else next((run for run in runs if n % run == 0), runs[0])
    run = n if along and n % run else run
    x = jnp.pad(x, [(0, -n % run * (i == axis)) for i in range(x.ndim)]) if n % run else x
    return x.reshape(*x.shape[:axis], -1, run, *x.shape[axis + 1 :])


@functools.partial(jax.jit, static_argnums=(1, 2, 3), inline=features.INLINE_LATE)
def along(x: Array, axes: Sequence[int], precision: int, dtype: Any) -> Array:
    """The sum of terms that have at most `precision` bits."""
    count = math.prod(x.shape[axis] for axis in axes)
    if count <= 1 or not x.size:
        return steps.rounded_sum(steps.wide(steps.flushed(x)).sum(axes), dtype)
    runs = _in_runs(x, axis := max(axes))
    run = runs.shape[axis + 1]
    rough, high, low = compiler.reduce_together(
        (steps.wide(steps.flushed(runs)), *limbs.exponents(runs)),
        (np.float64(0), np.int32(-limbs.FAR), np.int32(limbs.FAR)),
        lambda a, b: (a[0] + b[0], lax.max(a[1], b[1]), lax.min(a[2], b[2])),
        [axis + 1],
    )
    depth = run + math.prod(rough.shape[axis] for axis in axes)  # No term is added more often.
    rough, size = rough.sum(axes), limbs.power_of_two(high + 1).sum(axes) * run
    high, low = high.max(axes), low.min(axes) + (1 - precision)
    is_exact = size < limbs.power_of_two(low + 53)
    reach = jnp.where(is_exact, 0, size * ((depth + 4) * 1.001 * 2.0**-53))
    settled, doubtful = steps.settled(rough, reach, dtype)

    width = 52 - count.bit_length()
    needed = jnp.where(doubtful, limbs.Span(low, high + 2).limbs(width), 0).max()

    def sum_at(k: Array) -> Array:
        digits = limbs.limb(x, lax.expand_dims(low + k * width, axes), width)
        return sums.in_loop(digits, axes, False)

    exact = steps.rounded_sum(limbs.joined(sum_at, needed, width, low), dtype)
    return jnp.where(doubtful, exact, settled)
