"""The sine and cosine of any angle: reduce it, approximate, and restore the sign."""

import jax.numpy as jnp
from jax import Array

from jax_ascend_ops._arithmetic import bits, reduction
from jax_ascend_ops._arithmetic.fits import FAST, PAIRS, PRECISE, Fit
from jax_ascend_ops._arithmetic.numbers import Number, Plain
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.reduction import short
from jax_ascend_ops._arithmetic.reduction.fold import QUADRANT, Fold

# The fits in half turns cover 0.06 more than the ideal range, because a reduction finds k from an
# estimate. In float64 two more terms are cheap, and leave few float32 results misrounded.
SINPI = Fit("sinpi", "sin(pi*x)/x", 0.56, None, None, slack_by_grade={"double": -12})
_SIN = Fit("sin", "sin(x)/x", 1.58, grades=FAST)
HALF_TURNS = (
    Fit("sinpi_quadrant", "sin(pi*x)/x", 0.31, None, None, PRECISE),
    Fit("cospi_quadrant", "cos(pi*x)", 0.31, grades=PRECISE),
)
# The fused reduction from a table finds k more precisely, so these fits need almost no margin.
_EXACT_HALF_TURNS = (
    Fit("sinpi_exact_quadrant", "sin(pi*x)/x", 0.2501, None, None, PAIRS),
    Fit("cospi_exact_quadrant", "cos(pi*x)", 0.2501, grades=PAIRS),
)
RADIANS = (
    Fit("sin_quadrant", "sin(x)/x", 0.79, grades=FAST),
    Fit("cos_quadrant", "cos(x)", 0.79, grades=FAST, slack=-2),
)


def sine_or_cosine(arithmetic: Arithmetic, a: Array, fold: Fold) -> Number:
    if not arithmetic.reduction.short:
        r, k = reduction.half_turns(arithmetic, a, fold)
        return arithmetic.odd_polynomial(SINPI, r).flipped(bits.odd_as_sign(k))

    radians, k = short.radians(arithmetic, a, fold, clamped=not arithmetic.widened)
    y = arithmetic.odd_polynomial(_SIN, arithmetic.exactly(radians)).value
    y = bits.flip(y, bits.odd_as_sign(k))
    if y.dtype == a.dtype:
        # With no spare bits, rounding errors could pass 1, or miss it at cos(0).
        y = bits.within(y, -1.0, 1.0)
        y = jnp.where(bits.is_tiny(a), 1.0, y) if fold.phase else y
    return arithmetic.exactly(y)


def _polynomials(arithmetic: Arithmetic, r: Number, unit: tuple[Fit, Fit]) -> tuple[Number, Number]:
    z = r * r
    return arithmetic.odd_polynomial(unit[0], r, z), arithmetic.polynomial(unit[1], z)


def _turned(sine: Number, cosine: Number, k: Array) -> tuple[Number, Number]:
    one = bits.word(k, 1)
    odd = k & one == one
    # Signs first: LLVM would push a bare select into both polynomials, and then not share them.
    sine = sine.flipped(bits.odd_as_sign((k + one) >> one))
    cosine = cosine.flipped(bits.odd_as_sign(k >> one))
    return cosine.where(odd, sine), sine.where(odd, cosine)


def in_quadrant(
    arithmetic: Arithmetic, r: Number, k: Array, unit: tuple[Fit, Fit]
) -> tuple[Number, Number]:
    """The sine and cosine of k right angles plus r, whose `unit` is HALF_TURNS or RADIANS."""
    sine, cosine = _polynomials(arithmetic, r, unit)
    return _turned(Plain(sine.value), Plain(cosine.value), k)


def near_zero(arithmetic: Arithmetic, a: Array) -> tuple[Number, Number, Array]:
    """The sine and cosine of a less k right angles, and a word whose low bits are k."""
    if arithmetic.reduction.short:
        radians, k = short.radians(arithmetic, a, QUADRANT)
        return *_polynomials(arithmetic, arithmetic.exactly(radians), RADIANS), k
    r, k = reduction.half_turns(arithmetic, a, QUADRANT)
    exact = arithmetic.fused and not arithmetic.widened
    return *_polynomials(arithmetic, r, _EXACT_HALF_TURNS if exact else HALF_TURNS), k


def sine_and_cosine(arithmetic: Arithmetic, a: Array) -> tuple[Number, Number]:
    sine, cosine, k = near_zero(arithmetic, a)
    if (
        not arithmetic.rounding.to_odd
    ):  # Only narrowing reads a low part, so move one float for each.
        sine, cosine = Plain(sine.value), Plain(cosine.value)
    return _turned(sine, cosine, k)
