"""Payne-Hanek reduction of a float32 in 32-bit integers, for devices without fast float64."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, constants
from jax_ascend_ops._arithmetic.long_floats import funnel, high_product
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction.fold import Fold

_U = np.uint32
# Word i of 1/π, aligned so that for a biased exponent of 96 + 32·i the word's top bit, times the
# last place of a, is worth one half turn.
_WORDS = [_U(int(constants.INVERSE_PI * 2 ** (32 * i) / 2**23) % 2**32) for i in range(8)]


def _as_float(word: Array, scale: int) -> Array:
    """The word, read as a signed integer, times 2^scale."""
    return lax.bitcast_convert_type(word, np.int32).astype(np.float32) * 2.0**scale


def folded(arithmetic: Arithmetic, high: Array, low: Array, fold: Fold) -> tuple[Number, Array]:
    """r and k, from a 64-bit angle whose top bit is worth one half turn."""
    if fold.phase:
        high = high + _U(fold.phase * 2**31)
    k_width = 1 if fold.unit == 1 else 2
    k = (high + _U(fold.unit * 2**30)) >> _U(32 - k_width)

    # Dropping the bits of k leaves r in two's complement. Three runs of its bits convert exactly.
    first = _as_float((high & _U(0xFFFFFF80)) << _U(k_width), -31 - k_width)
    second = _as_float((high << _U(17) | low >> _U(15)) & _U(0xFFFFFF), -48)
    third = _as_float(low & _U(0x7FFF), -63)
    r = arithmetic.exactly(first).plus_smaller(arithmetic.exactly(second)).plus_tail(third)
    return r, k


def half_turns(arithmetic: Arithmetic, a: Array, fold: Fold) -> tuple[Number, Array]:
    pattern = bits.to_bits(a)
    significand = pattern & _U(2**23 - 1) | _U(2**23)
    exponent = jnp.maximum(pattern >> _U(23), _U(96))  # Below 2^-31 the angle is as good as zero.

    words: list = _WORDS[:4]
    for i in range(1, 5):
        beyond = exponent >= _U(96 + 32 * i)
        words = [jnp.where(beyond, new, old) for new, old in zip(_WORDS[i:], words, strict=False)]
    top, middle, bottom = (funnel(words[i], words[i + 1], exponent & _U(31)) for i in range(3))

    high = significand * top + high_product(significand, middle)
    r, k = folded(arithmetic, high, significand * middle, fold)
    # The third word adds less than 2^-39, and no r is below 2^-31, so floats will do for it.
    tail = _as_float(significand, 0) * _as_float(bottom >> _U(1), -94)
    return r.plus_tail(tail + a * 0), k  # a · 0 makes NaN of infinity.
