"""Range reduction for sines and cosines, in half turns.

For every finite input the remainder keeps its relative accuracy, however near a is to a multiple
of π/2.

All forms are Payne and Hanek's method: the bits of 1/π that only add whole turns to a large
a are skipped, and a window of those that follow is multiplied exactly. None of them has a branch,
which would cost a pass over the array, stop fusion, and put a collective on a sharded input.
Infinity gives NaN. The caller must handle an a so small that sin a rounds to a.
"""

import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction import integer, tabled, windowed
from jax_ascend_ops._arithmetic.reduction.fold import Fold


def half_turns(arithmetic: Arithmetic, a: Array, fold: Fold) -> tuple[Number, Array]:
    """r, and a word whose low bits are k, for a ≥ 0."""
    if arithmetic.fused and not arithmetic.widened:
        return tabled.fused_half_turns(arithmetic, a, fold)
    if a.dtype == np.float64:
        return tabled.half_turns(arithmetic, a, fold)
    if arithmetic.dtype == np.float64:
        return windowed.half_turns(arithmetic, a, fold)
    return integer.half_turns(arithmetic, a, fold)
