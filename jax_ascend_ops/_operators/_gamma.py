"""lgamma and gamma, from Stirling's series."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, compiler, exponential, logarithm, stirling, subnormals
from jax_ascend_ops._arithmetic.fits import EXTENDED, Fit
from jax_ascend_ops._arithmetic.numbers import Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import modes
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule, Special
from jax_ascend_ops._core.derivatives import has_short_range, in_float32
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators.polygammas import DIGAMMA, TRIGAMMA

# Within this distance of 1 and 2, the terms of Stirling's series cancel by more bits than the
# arithmetic has to spare.
_NEAR = 2.0**-7
_BESIDE_ONE = Fit(
    "lgamma_one", lambda m, d: m.loggamma(1 - d) / d, _NEAR, -_NEAR, None, EXTENDED, 10
)
_BESIDE_TWO = Fit(
    "lgamma_two", lambda m, d: m.loggamma(2 + d) / d, _NEAR, -_NEAR, None, EXTENDED, 10
)
# From 3/4 to 4, ln Γ(x) is (x - 1)(x - 2) times a polynomial in (x - c) / (x + c).
_CENTRE, _LOWEST = 1.75, 0.75


def _without_zeros(m: Any, w: Any) -> Any:
    x = _CENTRE * (1 + w) / (1 - w)
    return m.loggamma(x) / ((x - 1) * (x - 2))


_MIDDLE = Fit("lgamma_middle", _without_zeros, 0.3914, -0.4001, None, ("double_pair",), 2)
# Beyond this, Γ(a) overflows, and Γ(-a) rounds to zero even beside a pole.
_FAR = {np.dtype(np.float32): 48.0, np.dtype(np.float64): 190.0}
_HEADROOM = 2.0**16


def _lgamma(arithmetic: Arithmetic, x: Array) -> Scaled:
    arithmetic, negative = arithmetic.extended(), bits.is_negative(x)
    lift = 2 * bits.precision(x.dtype)
    a, low = subnormals.lifted(bits.magnitude(x), lift)
    shifted = stirling.Shifted(arithmetic, arithmetic.exactly(a))
    huge = a > 2.0 ** (jnp.finfo(x.dtype).maxexp // 2)
    shrink = None if arithmetic.widened else arithmetic.either(huge, 1 / _HEADROOM, 1)

    # The logarithm of the product over the pole's factor, or of one over both.
    upper = shifted.product.where(negative, arithmetic.constant(1))
    lower = stirling.pole_factor(arithmetic, a, negative)
    lower = lower.where(negative, stirling.capped(arithmetic, lower) * shifted.product)
    rest = logarithm.log_ratio(arithmetic, upper, lower, arithmetic.either(low, lift, 0))
    y = shifted.log_gamma(shrink).scaled(arithmetic.either(negative, -1, 1)) + rest

    y = stirling.beside_zero(arithmetic, y, _BESIDE_ONE, 1 - x)
    y = stirling.beside_zero(arithmetic, y, _BESIDE_TWO, x - 2)
    return Scaled(y, [] if shrink is None else [arithmetic.either(huge, _HEADROOM, 1)])


def _above_zero(arithmetic: Arithmetic, x: Array) -> Scaled:
    """ln Γ(x) for a float64 x > 0, with one logarithm, and with no terms that cancel."""
    arithmetic, one = arithmetic.with_estrin(), arithmetic.constant(1)
    small, large = x < _LOWEST, x >= stirling.SHIFT + 0.5
    v = jnp.where(large, bits.at_most(x, 2.0**1020) - 0.5, x)
    f, k = logarithm.split(v)
    log = logarithm.joined(arithmetic, arithmetic.exactly(f), k)

    # The middle polynomial gives ln Γ(1 + t), from which a small x then takes ln x away. One
    # division gives either its variable or 1/v.
    t = jnp.where(small, x, compiler.opaque(x - 1))
    w = compiler.divide(
        jnp.where(large, 1, t + (1 - _CENTRE)), jnp.where(large, v, t + (1 + _CENTRE))
    )
    step, quickly = arithmetic.exactly(t), arithmetic.changed("fits", tail_share=1 / 2)
    middle = step * (step - 1) * quickly.polynomial(_MIDDLE, arithmetic.exactly(w))
    middle = (-log).where(small, arithmetic.constant(0)).plus_smaller(middle)

    # Stirling's series is scaled down, so that it overflows as a whole.
    rest = stirling.plain_correction(arithmetic, w) + float(stirling.HALF_LN_TWO_PI)
    far = arithmetic.exactly(v / _HEADROOM) * log.plus_smaller(-one)
    far = far.plus_tail(rest / _HEADROOM)
    return Scaled(far.where(large, middle), [arithmetic.either(large, _HEADROOM, 1)])


def _lgamma_edges(y: Array, x: Array) -> Array:
    return jnp.where(stirling.is_pole(x) | subnormals.is_zero(x) | jnp.isinf(x), np.inf, y)


def _gamma(arithmetic: Arithmetic, x: Array) -> Scaled:
    arithmetic, negative = arithmetic.extended(), bits.is_negative(x)
    lift = 2 * bits.precision(x.dtype)
    a, low = subnormals.lifted(bits.magnitude(x), lift)
    near = bits.at_most(a, _FAR[x.dtype])
    shifted = stirling.Shifted(arithmetic, arithmetic.exactly(near))
    exponent = shifted.log_gamma().normalized().scaled(arithmetic.either(negative, -1, 1))
    mantissa, power = exponential.exp(arithmetic, exponent)

    pole = stirling.pole_factor(arithmetic, jnp.where(negative, a, near), negative)
    upper = (mantissa * shifted.product).where(negative, mantissa)
    y = upper / pole.where(negative, pole * shifted.product)
    below_zero = negative & (lax.floor(a) == 2 * lax.floor(a * 0.5))
    sign = arithmetic.either(below_zero, -1, 1)
    return Scaled(y.scaled(sign), [*power.factors, arithmetic.either(low, 2.0**lift, 1)])


def _gamma_edges(y: Array, x: Array) -> Array:
    infinity = bits.flip(x.dtype.type(np.inf), bits.sign_bit(x))
    return bits.nan_where(stirling.is_pole(x), jnp.where(subnormals.is_zero(x), infinity, y))


def _slope(arithmetic: Arithmetic, x: Array) -> Scaled:
    value, rate = _gamma(arithmetic, x), DIGAMMA.formula(arithmetic, x)
    return Scaled(value.mantissa * rate.mantissa, [*value.factors, *rate.factors])


def _slope_edges(y: Array, x: Array) -> Array:
    steep = abs(x) < 2.0 ** -(jnp.finfo(x.dtype).maxexp // 2)
    return bits.nan_where(
        stirling.is_pole(x), jnp.where(steep, -np.inf, jnp.where(x == np.inf, x, y))
    )


@jax.custom_jvp
def _unless_overflowed(slope: Array, wide: Array) -> Array:
    return jnp.where(jnp.isinf(slope), wide, slope)


_unless_overflowed.defjvp(lambda xs, ts: (_unless_overflowed(*xs), ts[0]))


def _gamma_partial(at: Point, t: Array) -> Array:
    if t.dtype.itemsize >= 4:
        return t * (at.y * at(DIGAMMA))
    if not has_short_range(t):
        return t * at(_NARROW_SLOPE)
    # A small t may bring back a slope that overflows this type.
    product = in_float32(at.y) * in_float32(at(DIGAMMA))
    slope = _unless_overflowed(in_float32(at(_NARROW_SLOPE)), product)
    return (in_float32(t) * slope).astype(t.dtype)


_ABOVE_ZERO = Function(
    name="lgamma_above_zero",
    formula=_above_zero,
    partials=(lambda at, t: t * at(DIGAMMA),),
)
LGAMMA = Operator(
    name="lgamma",
    formula=_lgamma,
    edges=_lgamma_edges,
    partials=(lambda at, t: t * at(DIGAMMA),),
    typical=(0, 50),
    poles=(0.0,),
    poles_repeat=True,
    cancels="below zero",
    bounds=modes.STATISTICAL,
    own_loop=True,
    above_zero=_ABOVE_ZERO,
    stands_for=lax.lgamma_p,
)
GAMMA: Operator = Operator(
    name="gamma",
    formula=_gamma,
    edges=_gamma_edges,
    # These factorials are ties in some narrow type, so no approximation would do.
    specials=tuple(Special(n + 1.0, math.factorial(n), ["narrow"]) for n in (3, 4, 5, 7, 8)),
    ties=True,
    partials=(_gamma_partial,),
    typical=(-10, 30),
    poles=(0.0,),
    poles_repeat=True,
    bounds=modes.STATISTICAL,
    rules=(Rule("jax.scipy.special.gamma(x)"),),
)
# In a narrow type, Γ is subnormal where its slope still has every bit.
_NARROW_SLOPE: Function = Function(
    name="gamma_slope",
    formula=_slope,
    edges=_slope_edges,
    partials=(lambda at, t: t * (at.y * at(DIGAMMA) + at(GAMMA) * at(TRIGAMMA)),),
)


@public(LGAMMA)
def lgamma(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """log |Γ(x)|, which keeps its relative accuracy beside 1 and 2."""
    return call(LGAMMA, mode, soc, x)


@public(GAMMA)
def gamma(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """Γ(x), which is (x - 1)! at a positive integer, and NaN at a negative one."""
    return call(GAMMA, mode, soc, x)
