"""Range reduction for sines: a / π + phase = k + r, with k an integer and |r| about 1/2 at most.

Then sin(a + π·phase) = (-1)^k · sin(π·r), and a phase of 1/2 gives the cosine. For every finite
input r keeps its relative accuracy, however near a is to a multiple of π/2.

All three forms are Payne and Hanek's method: the bits of 1/π that only add whole turns to a large
a are skipped, and a window of those that follow is multiplied exactly. None branches. Infinity
gives NaN. An a so small that sin a rounds to a is the caller's business.
"""

import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction import integer, tabled, windowed


def half_turns(arithmetic: Arithmetic, a: Array, phase: float) -> tuple[Number, Array]:
    """r, and a sign bit that is set where k is odd, for a ≥ 0."""
    if a.dtype == np.float64:
        return tabled.half_turns(arithmetic, a, phase)
    if arithmetic.dtype == np.float64:
        return windowed.half_turns(arithmetic, a, phase)
    return integer.half_turns(arithmetic, a, phase)
