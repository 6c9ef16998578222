"""Payne-Hanek reduction of a float32 in float64 arithmetic: four windows, chosen by selects."""

import functools
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, constants
from jax_ascend_ops._arithmetic.fusing import fma
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction.fold import Fold

# a times its window stays below 2^49, so one rounded product is within 0.06 of a / π.
_PRODUCT_BITS = 49


@functools.cache
def windows(input_bits: int, input_exponent: int) -> list[tuple[float, float, float]]:
    """For each window: the smallest a that it serves, its first 53 bits, and its next 53."""
    result: list[tuple[float, float, float]] = []
    start, window = 0, constants.INVERSE_PI
    while start < input_exponent:
        high, low = constants.pieces(window, 53, 53)
        result.append((2.0**start, high, low))
        start = _PRODUCT_BITS - math.frexp(window)[1]
        # From 2^start on, a times any multiple of `whole` is a whole number of turns.
        whole = Fraction(2) ** (input_bits - start)
        window -= round(window / whole) * whole
    return result


def half_turns(arithmetic: Arithmetic, a: Array, fold: Fold) -> tuple[Number, Array]:
    wide = arithmetic.widen(a)
    (_, first_high, first_low), *others = windows(
        arithmetic.reduction.input_bits, arithmetic.reduction.input_exponent
    )
    high, low = jnp.full_like(wide, first_high), jnp.full_like(wide, first_low)
    for start, next_high, next_low in others:
        beyond = a >= np.float32(start)
        high, low = jnp.where(beyond, next_high, high), jnp.where(beyond, next_low, low)

    if arithmetic.fused:
        k, k_bits = fold.nearest(wide * high)
        return arithmetic.exactly(fma(wide, low, fma(wide, high, -k))), k_bits

    # Both halves of `high` multiply a exactly, with a bit to spare for adding the phase.
    head = bits.head(high, 52 - arithmetic.reduction.input_bits)
    estimate, leading = wide * high, wide * head
    if phase := fold.phase:
        estimate, leading = compiler.opaque(estimate + phase), leading + phase
    k, k_bits = bits.nearest_integer(estimate, fold.unit)
    r = (leading - k) + wide * (high - head) + wide * low
    return arithmetic.exactly(r), k_bits
