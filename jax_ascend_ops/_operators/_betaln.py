"""betaln, with the large terms of Stirling's series subtracted algebraically.

Of |a|, |b| and |c|, where c = a + b, the largest is the sum of the other two. So whatever the
signs, ln |B(a, b)| is one smooth function of those two, up to its sign, plus terms for the poles.
"""

from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import (
    bits,
    logarithm,
    stirling,
    subnormals,
)
from jax_ascend_ops._arithmetic.beta import HEADROOM, offsets_of, poles_of, size_of, unless_zero
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import TWO_NARROW_IN_F64, Arithmetic
from jax_ascend_ops._arithmetic.stirling import SHIFT
from jax_ascend_ops._core import methods, modes
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator, Rule
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._betaln_slope import SLOPE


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
        size = jnp.where(huge, size * (1 / HEADROOM), size)
        size = jnp.where(low, subnormals.magnified(size, lift), size)
        return bits.flip(size, bits.sign_bit(x)), arithmetic.either(low, lift, 0)

    (a, a_lift), (b, b_lift) = rescaled(a), rescaled(b)
    operands = arithmetic.exactly(a), arithmetic.exactly(b)
    c = operands[0] + operands[1]
    least, most = map(arithmetic.exactly, bits.in_order(abs(a), abs(b)))
    other = most.where((a < 0) == (b < 0), size_of(c))
    ordered = least.value < other.value
    k, upper, lower = _smooth(arithmetic, least.where(ordered, other), other.where(ordered, least))

    offsets = offsets_of(arithmetic, a, b)
    (a_factor, a_power), (b_factor, b_power), (c_factor, c_power) = (
        _separated(arithmetic, stirling.sine(arithmetic, size_of(r)).where(x.value < 0, x))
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
    return Scaled(y, [arithmetic.either(huge, HEADROOM, 1)])


def _separated(arithmetic: Arithmetic, x: Number) -> tuple[Number, Array | float]:
    """x as a moderate factor and an exponent, unless there is range to spare."""
    x = unless_zero(arithmetic, x)
    if arithmetic.widened:
        return x, 0.0
    large = x.value > 1  # Twice the largest float has no reciprocal.
    factor, exponent = logarithm.separated(arithmetic, x.scaled(arithmetic.either(large, 0.25, 1)))
    return factor, exponent + arithmetic.either(large, 2, 0)


def _betaln_edges(y: Array, a: Array, b: Array) -> Array:
    """A pole of Γ(a + b) cancels one pole in the numerator, but not two."""
    at_a, at_b, at_sum = poles_of(a, b)
    infinite, negative = jnp.isinf(a) | jnp.isinf(b), bits.is_negative(a) | bits.is_negative(b)
    rises = at_a & at_b | (at_a | at_b) & ~at_sum | infinite & negative
    y = jnp.where(rises, np.inf, jnp.where(at_sum & ~(at_a | at_b) | infinite, -np.inf, y))
    y = jnp.where((abs(a) == 1) & (abs(b) == 1) & ~rises, 0, y)
    return bits.nan_where(jnp.isnan(a) | jnp.isnan(b), y)


BETALN = Operator(
    name="betaln",
    formula=_betaln,
    edges=_betaln_edges,
    partials=(lambda at, t: t * at(SLOPE), lambda at, t: t * at(SLOPE, *at.operands[::-1])),
    exceptions={methods.CPU_NARROW: TWO_NARROW_IN_F64},
    typical=(0, 50),
    poles=(0.0,),
    poles_repeat=True,
    cancels="anywhere",
    bounds=(*modes.NARROW_PAIRS, *modes.STATISTICAL),
    own_loop=True,
    rules=(Rule("jax.scipy.special.betaln(a, b)"),),
)


@public(BETALN)
def betaln(
    a: ArrayLike, b: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None
) -> Array:
    """log |Γ(a) Γ(b) / Γ(a + b)|, accurate however large either argument is, broadcasting."""
    return call(BETALN, mode, soc, a, b)
