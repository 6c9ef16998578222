"""Payne-Hanek reduction with one window for each exponent, read from a table.

A window is the last place of a, over π, modulo 2. Its parts lie on fixed grids, so that their
products with the significand add up exactly, level by level.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, constants
from jax_ascend_ops._arithmetic.fusing import fma
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction.fold import Fold

_POINT = 256


def _lowest(dtype: np.dtype) -> int:
    """The first row's biased exponent. Below it a float64 angle is as good as zero."""
    return 1023 - 64 if dtype == np.float64 else 0


@functools.cache
def _table(dtype: np.dtype, grids: tuple[int, ...]) -> np.ndarray:
    """For each exponent, the window's part on each grid 2^-g in turn. Infinity's row is NaN."""
    info, lowest = jnp.finfo(dtype), _lowest(dtype)
    table = np.full((2 * info.maxexp - lowest, len(grids)), np.nan, dtype)
    inverse_pi = int(constants.INVERSE_PI * 2**1280)
    for row in range(len(table) - 1):
        window = inverse_pi >> (1280 - _POINT - (row + lowest - info.maxexp + 1 - info.nmant))
        for column, grid in enumerate((-1, *grids), start=-1):
            shift = _POINT - grid
            digits = (window + (1 << shift - 1)) >> shift
            window -= digits << shift
            if column >= 0:
                table[row, column] = digits * 2.0**-grid
    return table


def _significand_and_window(a: Array, *grids: int) -> list[Array]:
    info, pattern = jnp.finfo(a.dtype), bits.to_bits(a)
    exponent = (pattern >> bits.word(a, info.nmant)).astype(f"int{info.bits}")
    start = jnp.maximum(exponent - _lowest(a.dtype), 0) * len(grids)
    whole = bits.word(a, info.maxexp - 1 + info.nmant << info.nmant)
    significand = bits.from_bits(pattern & bits.word(a, 2**info.nmant - 1) | whole, a.dtype)
    table = jnp.asarray(_table(a.dtype, grids).ravel())
    return [significand, *(compiler.look_up(table, start + i) for i in range(len(grids)))]


def _split(x: Array, unit: float) -> tuple[Array, Array]:
    head, _ = bits.nearest_integer(x, unit)
    return head, x - head


def _split_product(a: Array, b: Array, unit: float) -> tuple[Array, Array]:
    shifter = 1.5 * 2.0 ** (bits.precision(a.dtype) - 1) * unit
    head = fma(a, b, shifter) - shifter
    return head, fma(a, b, -head)


def fused_half_turns(arithmetic: Arithmetic, a: Array, fold: Fold) -> tuple[Number, Array]:
    """For float32 or float64. Each product is cut in two, and its head joins the level above."""
    p = bits.precision(a.dtype)
    first, second = p - 2, 2 * p - 3
    m, w0, w1, w2, w3 = _significand_and_window(a, first, second, second + p, second + 2 * p)
    _, turns = _split_product(m, w0, 4.0)
    more_turns, middle = _split_product(m, w1, 2.0 ** (1 - first))
    more_middle, tail = _split_product(m, w2, 2.0 ** (1 - second))
    turns = turns + more_turns
    k, k_bits = fold.nearest(turns)
    r = arithmetic.exactly(turns - k).plus_smaller(arithmetic.exactly(middle + more_middle))
    return r.plus_tail(fma(m, w3, tail)), k_bits


def half_turns(arithmetic: Arithmetic, a: Array, fold: Fold) -> tuple[Number, Array]:
    """For float64. The significand is cut in two and the window in six, 26 bits apart."""
    integer, first, second, w4, w5 = _significand_and_window(a, 52, 104, 130, 183)
    (w0, w1), (w2, w3) = _split(first, 2.0**-26), _split(second, 2.0**-78)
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
