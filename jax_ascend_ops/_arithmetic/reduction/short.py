"""Cody-Waite reduction in radians, for |a| ≤ 1e7.

π is cut into pieces so short that their products with k are exact, unless those are fused.
Accuracy fades past 1e7. Where k could no longer be found at all, a is taken as zero, so that the
sine stays within [-1, 1].
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, constants
from jax_ascend_ops._arithmetic.fusing import fma
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction.fold import Fold

LIMIT = 1e7
_INVERSE_PI = float(constants.INVERSE_PI)


def radians(
    arithmetic: Arithmetic, a: Array, fold: Fold, clamped: bool = False
) -> tuple[Array, Array]:
    """π·r, and a word whose low bits are k, for a ≥ 0.

    `clamped` says that the caller clamps its own result, so r may have any size for a huge a.
    """
    single = arithmetic.dtype == np.float32
    if single and arithmetic.fused:
        return _fused(a if clamped else jnp.where(a > 1.3 * LIMIT, a * 0, a), fold)
    # a · 0 is zero for a finite a, but NaN for infinity.
    wide = arithmetic.widen(jnp.where(a > (2.0**24 if single else 2.0**40), a * 0, a))
    if single:
        return _in_two_steps(wide, fold)
    times, k = multiple(wide, fold)
    widths = (30, 53) if a.dtype == np.float32 else (30, 30, 30, 53)
    for piece in constants.pieces(constants.PI, *widths):
        wide = wide - times * piece
    return wide, k


def multiple(a: Array, fold: Fold) -> tuple[Array, Array]:
    """How many times to take π from a, and a word whose low bits are k."""
    return fold.nearest(a * _INVERSE_PI)


def _fused(a: Array, fold: Fold) -> tuple[Array, Array]:
    """In float32, where k takes up to 23 bits. 1/π has only 24, so a first guess is corrected."""
    high, low = constants.pieces(constants.INVERSE_PI, 24, 24)
    shifter = 2.0**23 * fold.unit
    shifted = fma(a, high, shifter)
    excess = fma(a, high, shifter - shifted)
    shifted = compiler.opaque(
        shifted + (excess + fma(a, low, fold.phase) if fold.phase else fma(a, low, excess))
    )
    times = compiler.opaque(shifted - shifter) - fold.phase
    for piece in constants.pieces(constants.PI, 24, 24, 24):
        a = fma(times, -piece, a)
    return a, bits.to_bits(shifted)


def _in_two_steps(a: Array, fold: Fold) -> tuple[Array, Array]:
    """In float32 k has too many bits for exact products, so it is found as two digits."""
    p0, p1, p2, p3, p4 = constants.pieces(constants.PI, 12, 11, 11, 11, 24)
    upper, _ = bits.nearest_integer(a * _INVERSE_PI, 2.0**11)
    rest = a - upper * p0
    lower, k = multiple(rest - upper * p1, fold)
    r = rest - lower * p0 - upper * p1
    # Terms of equal weight are added first, which rounds r three times and not six.
    r = r - (lower * p1 + upper * p2)
    r = r - (lower * p2 + upper * p3)
    return r - (lower * p3 + (upper + lower) * p4), k
