"""The slope of betaln in its first argument, ψ(a) - ψ(c) with c = a + b, and its derivatives."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import (
    bits,
    constants,
    exponential,
    fits,
    logarithm,
    stirling,
    subnormals,
)
from jax_ascend_ops._arithmetic.beta import HEADROOM, offsets_of, poles_of, size_of, unless_zero
from jax_ascend_ops._arithmetic.numbers import Floats, Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._arithmetic.stirling import SHIFT
from jax_ascend_ops._core.definition import Function, Point
from jax_ascend_ops._core.derivatives import times
from jax_ascend_ops._operators._sinpi import SINPI
from jax_ascend_ops._operators.polygammas import TRIGAMMA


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
    scale = arithmetic.either(jnp.maximum(abs(a), abs(b)) > 2.0 ** (top - 16), 1 / HEADROOM, 1)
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
    size, a_size, c_size = size_of(start), size_of(start).scaled(scale), size_of(c)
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
    r = offsets_of(arithmetic, a, b)
    both, nearest = a_below & c_below, r.a.where(a_below, r.c)
    third = stirling.sine(arithmetic, r.b.where(both, nearest.scaled(0.5)))
    a_factor = stirling.fine_sine(arithmetic, r.a).where(a_below, start)
    c_factor = stirling.fine_sine(arithmetic, r.c).where(c_below, c)
    alike = third.scaled(jnp.where(r.whole == 0, lift, -lift)).where(a_below, step)
    # The cosine is written as 1 less its versine, as beside a pole the leading terms may cancel.
    versine = third * third * (2 * constants.PI**2)
    unlike = c_factor - a_factor.scaled(scale) + versine * (-c_factor).where(a_below, a_factor)
    poles = alike.where(a_below == c_below, unlike) / unless_zero(arithmetic, c_factor)
    return -(smooth + poles / unless_zero(arithmetic, a_factor))


def _slope_edges(y: Array, a: Array, b: Array) -> Array:
    """Zero at an infinity or a pole that nothing cancels, so that `where` can mask it."""
    at_a, at_b, at_sum = poles_of(a, b)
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


SLOPE: Function = Function(
    name="betaln_slope",
    formula=_slope,
    edges=_slope_edges,
    own_loop=True,
    partials=(
        _curvature,
        lambda at, t: t * -at(TRIGAMMA, at.x + at.operands[1]),
    ),
)
