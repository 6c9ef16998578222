"""betaln and its slope, with the large terms of Stirling's series subtracted algebraically.

Of |a|, |b| and |c|, where c = a + b, the largest is the sum of the other two. So whatever the
signs, ln |B(a, b)| is one smooth function of those two, up to its sign, plus terms for the poles.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import (
    bits,
    constants,
    exponential,
    fits,
    logarithm,
    stirling,
    subnormals,
)
from jax_ascend_ops._arithmetic.numbers import Floats, Number, Scaled
from jax_ascend_ops._arithmetic.precisions import TWO_NARROW_IN_F64, Arithmetic
from jax_ascend_ops._arithmetic.stirling import SHIFT
from jax_ascend_ops._core import methods, modes
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule
from jax_ascend_ops._core.derivatives import times
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._sinpi import SINPI
from jax_ascend_ops._operators.polygammas import TRIGAMMA

_HEADROOM = 2.0**16


def _size(x: Number) -> Number:
    return x.flipped(bits.sign_bit(x.value))


def _unless_zero(arithmetic: Arithmetic, factor: Number) -> Number:
    """A factor that vanishes at a pole, with 1 for 0. So two poles that meet cancel."""
    return arithmetic.constant(1).where(factor.value == 0, factor)


class _Offsets(NamedTuple):
    """How far a, b and c lie from their nearest integers. That of c is a + b's, less `whole`."""

    a: Number
    b: Number
    c: Number
    whole: Array


def _offsets(arithmetic: Arithmetic, a: Array, b: Array) -> _Offsets:
    first, second = (arithmetic.exactly(stirling.offset(x)) for x in (a, b))
    total = first + second
    whole = total.value - stirling.offset(total.value)
    return _Offsets(first, second, (total - arithmetic.exactly(whole)).normalized(), whole)


def _smooth(arithmetic: Arithmetic, p: Number, q: Number) -> tuple[Number, Number, Number]:
    """ln(Γ(1 + p) Γ(1 + q) / Γ(1 + p + q)) for 0 ≤ p ≤ q, as k + ln(upper / lower).

    With u, v and w for the three shifted arguments, the large terms are p ln(u/w) + v ln(v/w).
    """
    # All that is as large as q is scaled to between 256 and 2048.
    exponent = bits.to_bits(q.value + SHIFT) & bits.to_bits(arithmetic.dtype.type(np.inf))
    mirror = bits.to_bits(arithmetic.dtype.type(2.0**8)) + bits.to_bits(arithmetic.dtype.type(1))
    scale = bits.from_bits(mirror - exponent, arithmetic.dtype)
    unit, small, large = arithmetic.exactly(scale), p.scaled(scale), q.scaled(scale)
    shifted, v = stirling.Shifted(arithmetic, p), large + unit * SHIFT
    w = v + small

    doublings = logarithm.as_float(logarithm.exponent_bits(scale), arithmetic.dtype)
    steep = p * logarithm.log_ratio(arithmetic, shifted.v, w, doublings)
    share = 1 / (v + w)
    gentle = p * (v * share) * logarithm.atanh_over_argument(arithmetic, small * share)
    first, second, third = (
        stirling.correction(arithmetic, inverse)
        for inverse in (shifted.inverse, unit / v, unit / w)
    )
    k = first + second - third + (stirling.HALF_LN_TWO_PI - Fraction(SHIFT))
    k = steep - gentle.scaled(2.0) + (shifted.log * SHIFT + k)
    middle = large + unit.scaled(2.0)
    return k, stirling.rising(middle + small, unit), stirling.rising(middle, unit) * shifted.product


def _betaln(arithmetic: Arithmetic, a: Array, b: Array) -> Scaled:
    arithmetic, lift, top = (
        arithmetic.extended(),
        bits.precision(a.dtype),
        jnp.finfo(a.dtype).maxexp,
    )
    # If a, b and c are all huge they are scaled down, as the result is then proportional to them.
    # Tiny operands are scaled up, which only adds a multiple of ln 2.
    smaller, larger = bits.in_order(bits.magnitude(a), bits.magnitude(b))
    huge = bits.at_most(smaller, abs(a + b)) > 2.0 ** (top // 2)
    tiny = larger < 2.0 ** (-3 * top // 8)

    def rescaled(x: Array) -> tuple[Array, Array]:
        size = bits.magnitude(x)
        low = tiny | subnormals.lifted(size, lift)[1]
        size = jnp.where(huge, size * (1 / _HEADROOM), size)
        size = jnp.where(low, subnormals.magnified(size, lift), size)
        return bits.flip(size, bits.sign_bit(x)), arithmetic.either(low, lift, 0)

    (a, a_lift), (b, b_lift) = rescaled(a), rescaled(b)
    operands = arithmetic.exactly(a), arithmetic.exactly(b)
    c = operands[0] + operands[1]
    least, most = map(arithmetic.exactly, bits.in_order(abs(a), abs(b)))
    other = most.where((a < 0) == (b < 0), _size(c))
    ordered = least.value < other.value
    k, upper, lower = _smooth(arithmetic, least.where(ordered, other), other.where(ordered, least))

    offsets = _offsets(arithmetic, a, b)
    (a_factor, a_power), (b_factor, b_power), (c_factor, c_power) = (
        _separated(arithmetic, stirling.sine(arithmetic, _size(r)).where(x.value < 0, x))
        for x, r in zip((*operands, c), (offsets.a, offsets.b, offsets.c), strict=True)
    )
    doublings = c_power - a_power - b_power + a_lift + b_lift - arithmetic.either(tiny, lift, 0)
    odd = (a < 0) ^ (b < 0) ^ (c.value < 0)
    upper, lower = (
        lower.where(odd, upper) * c_factor,
        upper.where(odd, lower) * (a_factor * b_factor),
    )
    y = k.scaled(arithmetic.either(odd, -1, 1)) + logarithm.log_ratio(
        arithmetic, upper, lower, doublings
    )
    return Scaled(y, [arithmetic.either(huge, _HEADROOM, 1)])


def _separated(arithmetic: Arithmetic, x: Number) -> tuple[Number, Array | float]:
    """x as a moderate factor and an exponent, unless there is range to spare."""
    x = _unless_zero(arithmetic, x)
    if arithmetic.widened:
        return x, 0.0
    large = x.value > 1  # Twice the largest float has no reciprocal.
    factor, exponent = logarithm.separated(arithmetic, x.scaled(arithmetic.either(large, 0.25, 1)))
    return factor, exponent + arithmetic.either(large, 2, 0)


def _poles(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Where a, b and their exact sum are at a pole of Γ."""
    first, second, total = stirling.offset(a), stirling.offset(b), a + b
    zero = subnormals.is_zero(a), subnormals.is_zero(b)
    opposite = bits.to_bits(a) == bits.to_bits(-b)
    # Offsets that are subnormal compare as zero, but are told apart by `zero`.
    fractional = (abs(a) < 0.5) & (first == 0) & ~zero[0] | (abs(b) < 0.5) & (second == 0) & ~zero[
        1
    ]
    whole = ((first == -second) | (abs(first) == 0.5) & (first == second)) & ~fractional
    return (
        stirling.is_pole(a) | zero[0],
        stirling.is_pole(b) | zero[1],
        whole & (total <= 0) | opposite,
    )


def _betaln_edges(y: Array, a: Array, b: Array) -> Array:
    """A pole of Γ(a + b) cancels one pole in the numerator, but not two."""
    at_a, at_b, at_sum = _poles(a, b)
    infinite, negative = jnp.isinf(a) | jnp.isinf(b), bits.is_negative(a) | bits.is_negative(b)
    rises = at_a & at_b | (at_a | at_b) & ~at_sum | infinite & negative
    y = jnp.where(rises, np.inf, jnp.where(at_sum & ~(at_a | at_b) | infinite, -np.inf, y))
    y = jnp.where((abs(a) == 1) & (abs(b) == 1) & ~rises, 0, y)
    return bits.nan_where(jnp.isnan(a) | jnp.isnan(b), y)


def _series_slope(arithmetic: Arithmetic, y: Array, z: Array) -> Array:
    """The divided difference between y and z of z · P(z), the last term of ψ's series."""
    value = slope = jnp.zeros_like(z)
    for term in reversed(fits.coefficients(stirling.DIGAMMA, arithmetic.fits.grade)):
        value = value * z + float(term)
        slope = slope * y + value
    return slope


def _raised(x: Array, exponent: Array) -> Array:
    """x · 2^exponent, for a whole exponent ≥ 0 and an x that may be subnormal."""
    lift = bits.precision(x.dtype)
    size, low = subnormals.lifted(bits.magnitude(x), lift)
    word = bits.to_bits(size)
    steps = (exponent - jnp.where(low, lift, 0)).astype(word.dtype) << bits.word(x, lift - 1)
    return jnp.where(size > 0, bits.from_bits(word + steps | bits.sign_bit(x), x.dtype), x)


def _away_from_underflow(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Operands at which no low part of a pair underflows, and k: the slope there is 2^-k of ours.

    The slope is b / a(a + b) if both are tiny, so both can be scaled up. After that it is inversely
    proportional to a tiny a, and proportional to a tiny b.
    """
    precision = bits.precision(a.dtype)
    first, second = (logarithm.split(bits.magnitude(x))[1].astype(np.int32) for x in (a, b))
    both = jnp.maximum(-(3 * precision // 4 + 2) - jnp.maximum(first, second), 0)
    first, second = (jnp.maximum(-(2 * precision + 16) - k, both) for k in (first, second))
    return _raised(a, first), _raised(b, second), first - second + both


def _slope(arithmetic: Arithmetic, a: Array, b: Array) -> Scaled:
    """ψ(a) - ψ(a + b)."""
    arithmetic, top = arithmetic.extended(), jnp.finfo(a.dtype).maxexp
    if arithmetic.widened:
        a, b = (
            bits.flip(subnormals.widened(bits.magnitude(x)), bits.sign_bit(arithmetic.widen(x)))
            for x in (a, b)
        )
        return Scaled(_difference(arithmetic, a, b, np.float64(1), np.float64(1)), [])
    a, b, k = _away_from_underflow(a, b)
    # What may be huge is counted in larger units, and a step that would underflow is magnified.
    scale = arithmetic.either(jnp.maximum(abs(a), abs(b)) > 2.0 ** (top - 16), 1 / _HEADROOM, 1)
    lift = arithmetic.either(abs(b) < 2.0 ** (-top // 2) * abs(a), 2.0 ** (3 * top // 8), 1)
    power = exponential.Power(arithmetic, k.astype(bits.to_bits(a).dtype))
    return Scaled(_difference(arithmetic, a, b, scale, lift), [1 / lift, *power.factors])


def _difference(arithmetic: Arithmetic, a: Array, b: Array, scale: Floats, lift: Floats) -> Number:
    """The slope times `lift`, as a sum of terms that each hold the step b as a factor.

    Sums that might overflow are multiplied by `scale`.
    """
    start, step, unit = arithmetic.exactly(a), arithmetic.exactly(b), arithmetic.exactly(scale)
    c = start.scaled(scale) + step.scaled(scale)
    step, a_below, c_below = step.scaled(lift).scaled(scale), a < 0, c.value < 0
    size, a_size, c_size = _size(start), _size(start).scaled(scale), _size(c)
    growth = step.scaled(arithmetic.either(a_below, -1, 1)).where(
        a_below == c_below, c_size - a_size
    )

    # ψ(1 + |c|) - ψ(1 + |a|).
    v, w = a_size + unit * SHIFT, c_size + unit * SHIFT
    lifted_s = growth / (v + w)
    s = lifted_s.scaled(1 / lift)
    near = (lifted_s * logarithm.atanh_over_argument(arithmetic, s)).scaled(2.0)
    smooth = near.where(abs(s.value) < 1 / 3, logarithm.log_ratio(arithmetic, w, v))
    iv, iw = ((unit / x).value for x in (v, w))
    bend = _series_slope(arithmetic, iv * iv, iw * iw) * iv * (iv + iw)
    smooth = smooth - growth / w * arithmetic.exactly(bend)
    for shift in (3, 2, 1):
        smooth = smooth + growth / (c_size + unit * shift) / (size + shift)

    # The poles' term is -1/x above zero, and -π cot πx below it. The two share a denominator.
    r = _offsets(arithmetic, a, b)
    both, nearest = a_below & c_below, r.a.where(a_below, r.c)
    third = stirling.sine(arithmetic, r.b.where(both, nearest.scaled(0.5)))
    a_factor = stirling.fine_sine(arithmetic, r.a).where(a_below, start)
    c_factor = stirling.fine_sine(arithmetic, r.c).where(c_below, c)
    alike = third.scaled(jnp.where(r.whole == 0, lift, -lift)).where(a_below, step)
    # The cosine is written as 1 less its versine, as beside a pole the leading terms may cancel.
    versine = third * third * (2 * constants.PI**2)
    unlike = c_factor - a_factor.scaled(scale) + versine * (-c_factor).where(a_below, a_factor)
    poles = alike.where(a_below == c_below, unlike) / _unless_zero(arithmetic, c_factor)
    return -(smooth + poles / _unless_zero(arithmetic, a_factor))


def _slope_edges(y: Array, a: Array, b: Array) -> Array:
    """Zero at an infinity or a pole that nothing cancels, so that `where` can mask it."""
    at_a, at_b, at_sum = _poles(a, b)
    return jnp.where(at_b | (at_a != at_sum) | jnp.isinf(a) | jnp.isinf(b), 0, y)


def _curvature(at: Point, t: Array) -> Array:
    """ψ′(a) - ψ′(c). Below zero both are reflected, so that their poles cancel algebraically."""
    a, b = at.operands
    c = a + b
    below = (a < -0.5) & (c < 0.5)
    first, second = jnp.where(below, 1 - c, a), jnp.where(below, 1 - a, c)

    def sine(x: Array, otherwise: float) -> Array:
        return at(SINPI, jnp.where(below, x, x.dtype.type(otherwise)))

    # π² / sin² πa - π² / sin² πc, which is zero for a whole b.
    poles = times(math.pi**2, sine(b, 0) * sine(a + c, 0))
    for factor in [sine(a, 0.5), sine(c, 0.5)] * 2:
        poles = poles / jnp.where(factor == 0, factor.dtype.type(1), factor)
    return t * (at(TRIGAMMA, first) - at(TRIGAMMA, second) + poles)


BETALN = Operator(
    name="betaln",
    formula=_betaln,
    edges=_betaln_edges,
    partials=(lambda at, t: t * at(_SLOPE), lambda at, t: t * at(_SLOPE, *at.operands[::-1])),
    exceptions={methods.CPU_NARROW: TWO_NARROW_IN_F64},
    typical=(0, 50),
    poles=(0.0,),
    poles_repeat=True,
    cancels="anywhere",
    bounds=(*modes.NARROW_PAIRS, *modes.STATISTICAL),
    own_loop=True,
    rules=(Rule("jax.scipy.special.betaln(a, b)"),),
)
_SLOPE: Function = Function(
    name="betaln_slope",
    formula=_slope,
    edges=_slope_edges,
    own_loop=True,
    partials=(
        _curvature,
        lambda at, t: t * -at(TRIGAMMA, at.x + at.operands[1]),
    ),
)


@public(BETALN)
def betaln(
    a: ArrayLike, b: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None
) -> Array:
    """log |Γ(a) Γ(b) / Γ(a + b)|, accurate however large either argument is, broadcasting."""
    return call(BETALN, mode, soc, a, b)
