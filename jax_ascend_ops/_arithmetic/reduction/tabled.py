"""Payne-Hanek reduction of a float64: one window for each exponent, read from a table.

The significand is cut in two and the window in six, on grids 26 bits apart. Products of equal
weight then add up exactly, and only the sums of those levels need care.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, constants
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction.fold import Fold

_LOWEST = 1023 - 64  # The first row's biased exponent. Below it the angle is as good as zero.
_ROWS = 2048 - _LOWEST


@functools.cache
def _table() -> np.ndarray:
    """Row i: the last place of a, over π, modulo 2, in four parts. Infinity's row is NaN."""
    point = 256
    table = np.full((4, _ROWS), np.nan)
    inverse_pi = int(constants.INVERSE_PI * 2**1280)
    for row in range(_ROWS - 1):
        window = inverse_pi >> (1280 - point - (row + _LOWEST - 1075))
        for column, grid in enumerate((-1, 52, 104, 130, 183), start=-1):
            shift = point - grid
            digits = (window + (1 << shift - 1)) >> shift
            window -= digits << shift
            if column >= 0:
                table[column, row] = digits * 2.0**-grid
    return table


def _look_up(column: np.ndarray, row: Array) -> Array:
    sharding = jax.typeof(row).sharding
    explicit = sharding if any(axis is not None for axis in sharding.spec) else None
    return (
        jnp.asarray(column)
        .at[row]
        .get(mode="promise_in_bounds", wrap_negative_indices=False, out_sharding=explicit)
    )


def _split(x: Array, unit: float) -> tuple[Array, Array]:
    head, _ = bits.nearest_integer(x, unit)
    return head, x - head


def half_turns(arithmetic: Arithmetic, a: Array, fold: Fold) -> tuple[Number, Array]:
    pattern = bits.to_bits(a)
    exponent = (pattern >> np.uint64(52)).astype(np.int64)
    row = jnp.maximum(exponent - _LOWEST, 0)
    first, second, w4, w5 = (_look_up(column, row) for column in _table())
    (w0, w1), (w2, w3) = _split(first, 2.0**-26), _split(second, 2.0**-78)

    integer = bits.from_bits(pattern & np.uint64(2**52 - 1) | np.uint64(1075 << 52), np.float64)
    upper, lower = _split(integer, 2.0**27)

    # upper · w0 is a whole number of turns.
    level1 = lower * w0 + upper * w1
    level2 = lower * w1 + upper * w2
    level3 = lower * w2 + upper * w3
    level4 = lower * w3 + upper * w4
    level5 = lower * w4 + integer * w5

    if fold.phase:
        level2 = level2 + fold.phase
    k, k_bits = bits.nearest_integer(level1 + level2, fold.unit)
    r = arithmetic.exactly((level1 - k) + level2)
    r = r.plus_smaller(arithmetic.exactly(level3)).plus_smaller(arithmetic.exactly(level4))
    return r.plus_tail(level5), k_bits
