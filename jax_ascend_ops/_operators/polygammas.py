"""digamma, trigamma and the next derivative: a smooth function of 1 + |x|, and a term for poles."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, constants, stirling, subnormals
from jax_ascend_ops._arithmetic.fits import EXTENDED, Fit
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import derivatives, modes
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._sinpi import COSPI, SINPI


def _over_distance_from_zero(m: Any, d: Any) -> Any:
    return m.digamma(m.findroot(m.digamma, 1.5) + d) / d


_NEAR = 2.0**-8
_BESIDE_ZERO = Fit("digamma_zero", _over_distance_from_zero, _NEAR, -_NEAR, None, EXTENDED, 10)
# Without its nearest zeros and poles, the cotangent needs few terms.
_COTANGENT = Fit(
    "cotangent",
    lambda m, r: m.pi * r * m.cot(m.pi * r) * (1 - r * r) / (1 - 4 * r * r),
    0.5,
    grades=EXTENDED,
    slack=2,
)
_SERIES = {
    1: stirling.series("trigamma", lambda m, v: v * m.psi(1, v + 0.5), slack=6),
    2: stirling.series("tetragamma", lambda m, v: -v * v * m.psi(2, v + 0.5), slack=6),
}


def _digamma(arithmetic: Arithmetic, x: Array) -> Scaled:
    """ψ(1 + a), less 1/a for x = a, or plus π cot πa for x = -a."""
    arithmetic, negative = arithmetic.extended(), bits.is_negative(x)
    lift = 2 * bits.precision(x.dtype)
    a, low = subnormals.lifted(bits.magnitude(x), lift)
    shifted = stirling.Shifted(arithmetic, arithmetic.exactly(a))
    z = shifted.inverse * shifted.inverse
    smooth = shifted.log + z * arithmetic.polynomial(stirling.DIGAMMA, z)

    r = arithmetic.exactly(stirling.offset(a))
    square = r * r
    upper = (1 - square.scaled(4.0)) * arithmetic.polynomial(_COTANGENT, square)
    upper = upper.where(negative, arithmetic.constant(-1))
    lower = (r * (1 - square)).where(negative, stirling.capped(arithmetic, arithmetic.exactly(a)))
    # The shift's three reciprocals are the slope of their product over it. One division serves all.
    product, slope = shifted.product, shifted.middle * shifted.middle * 3 - 1
    y = smooth + (upper * product - slope * lower) / (lower * product)

    zero, rest = constants.pieces(constants.DIGAMMA_ZERO, bits.precision(x.dtype), 53)
    y = stirling.beside_zero(arithmetic, y, _BESIDE_ZERO, x - zero, -rest)
    return Scaled(y, [arithmetic.either(low, 2.0**lift, 1)])


def _odd_edges(y: Array, x: Array) -> Array:
    """For a function that rises from -∞ at +0, and has no one limit at its other poles."""
    infinity = bits.flip(x.dtype.type(-np.inf), bits.sign_bit(x))
    return bits.nan_where(stirling.is_pole(x), jnp.where(subnormals.is_zero(x), infinity, y))


def _power(base: Number, exponent: int) -> Number:
    return functools.reduce(lambda product, _: product * base, range(exponent - 1), base)


def _polygamma(order: int, arithmetic: Arithmetic, x: Array) -> Scaled:
    """The first or the second derivative of ψ."""
    arithmetic, negative, info = arithmetic.extended(), bits.is_negative(x), jnp.finfo(x.dtype)
    # For a tiny or huge a the result is a power of a. So a is scaled towards 1, and the result is
    # scaled to make up for that. Then no low part of a pair underflows before the result does.
    a = bits.within(abs(x), 2.0 ** -(info.maxexp // (order + 1) + 2), info.max)
    up, down = 2.0 ** (info.maxexp // 16), 2.0 ** -(info.maxexp // (4 * order))
    tiny, huge = a < up**-4, a > down ** -(order + 1)
    a = jnp.where(tiny, a * up, jnp.where(huge, a * down, a))
    factor = jnp.where(tiny, up ** (order + 1), arithmetic.either(huge, down**order, 1))

    number = arithmetic.exactly(a)
    inverse = 1 / (number + stirling.SHIFT)
    smooth = _power(inverse, order) * arithmetic.polynomial(_SERIES[order], inverse * inverse)
    for shift in (3, 2, 1):
        smooth = smooth + _power(1 / (number + shift), order + 1).scaled(order)
    pole = _power(1 / stirling.pole_factor(arithmetic, a, negative), order + 1)
    if order == 1:
        y = pole + smooth.scaled(arithmetic.either(negative, -1, 1))
    else:
        r = stirling.offset(a)
        cosine = stirling.sine(arithmetic, 0.5 - arithmetic.exactly(abs(r))) * constants.PI
        reflected = (pole * cosine).scaled(arithmetic.either(r < 0, -2, 2))
        y = reflected.where(negative, pole.scaled(-2.0)) - smooth
    return Scaled(y, [factor])


def _trigamma_edges(y: Array, x: Array) -> Array:
    y = jnp.where(jnp.isinf(x), bits.nan_where(x < 0, jnp.zeros_like(x)), y)
    return jnp.where(stirling.is_pole(x), np.inf, y)


def _third_derivative(at: Point) -> Array:
    """ψ‴, from JAX's. That is wrong far below zero, so it is asked only at positive arguments."""
    x, negative = at.x, at.x < 0
    direct = lax.polygamma(jnp.full_like(x, 3), jnp.where(negative, 1 - x, x))
    reflected = jnp.where(negative, x, x.dtype.type(0.5))
    sine, cosine = at(SINPI, reflected), at(COSPI, reflected)
    poles = derivatives.times(2 * math.pi**4, (1 + 2 * cosine * cosine) / sine**4)
    return jnp.where(negative, poles - direct, jnp.where(x == np.inf, 0, direct))


DIGAMMA = Operator(
    name="digamma",
    formula=_digamma,
    edges=lambda y, x: jnp.where(x == np.inf, x, _odd_edges(y, x)),
    partials=(lambda at, t: t * at(TRIGAMMA),),
    typical=(0, 50),
    poles=(0.0,),
    poles_repeat=True,
    cancels="below zero",
    bounds=modes.STATISTICAL,
    own_loop=True,
    stands_for=lax.digamma_p,
)
TRIGAMMA: Operator = Operator(
    name="trigamma",
    formula=functools.partial(_polygamma, 1),
    edges=_trigamma_edges,
    own_loop=True,
    partials=(lambda at, t: t * at(_TETRAGAMMA),),
    typical=(0, 50),
    poles=(0.0,),
    poles_repeat=True,
    bounds=modes.STATISTICAL,
    rules=(Rule("jax.scipy.special.polygamma(1, x)"),),
)
_TETRAGAMMA: Function = Function(
    name="trigamma_slope",
    formula=functools.partial(_polygamma, 2),
    edges=_odd_edges,
    partials=(lambda at, t: t * _third_derivative(at),),
)


@public(DIGAMMA)
def digamma(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """ψ(x), the slope of `lgamma`, which keeps its relative accuracy beside its positive zero."""
    return call(DIGAMMA, mode, soc, x)


@public(TRIGAMMA)
def trigamma(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The slope of `digamma`, which JAX calls polygamma(1, x)."""
    return call(TRIGAMMA, mode, soc, x)
