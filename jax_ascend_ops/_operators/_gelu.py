"""gelu: x · Φ(x), and the usual stand-in x · σ(g), where g = √(8/π) · (x + 0.044715 x³)."""

import functools
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, compiler, constants, exponential, gaussian, logistic
from jax_ascend_ops._arithmetic.numbers import Number, Plain, Scaled
from jax_ascend_ops._arithmetic.precisions import (
    FAST_F32_IN_F64,
    FAST_F64,
    Arithmetic,
)
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule, Underflow
from jax_ascend_ops._core.derivatives import finite, times
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._tanh import TANH

_LINEAR = constants.root(8 / constants.PI)
_CUBIC = _LINEAR * Fraction(44715, 10**6)
_SATURATED = 7.5  # Where g passes `logistic.SATURATED`, nearly.
_HEIGHT = constants.root(1 / (2 * constants.PI))
_HALF_ROOT = constants.root(Fraction(1, 2))


def _in_range(x: Array) -> Array:
    """So that g stays in the logistic function's range."""
    return bits.within(x, -23.0 if x.dtype == np.float64 else -11.0, _SATURATED)


def _cubic(arithmetic: Arithmetic, x: Array, weight: int) -> Number:
    """g, or with a weight of 3, x · g′."""
    number = arithmetic.exactly(_in_range(x))
    ratio = _LINEAR / (weight * _CUBIC)
    if arithmetic.widened:
        return number * (weight * _CUBIC) * (number * number + ratio)
    head = constants.shortened(ratio, bits.precision(arithmetic.dtype) - 6)
    quadratic = arithmetic.constant(head).plus_square(number).plus_tail(float(ratio - head))
    return number * (weight * _CUBIC) * quadratic


def _logistic(arithmetic: Arithmetic, x: Array) -> logistic.Logistic:
    return logistic.Logistic(arithmetic, _cubic(arithmetic.with_spare_bits(), x, 1))


def _gelu(arithmetic: Arithmetic, x: Array) -> Number | Scaled:
    return logistic.gated(arithmetic, _logistic(arithmetic, x).times(_in_range(x)), x)


def _fast_gelu(arithmetic: Arithmetic, x: Array) -> Number:
    """x / (1 + e^-g). The divisor needs float64, but the division is far quicker in float32.

    The divisor is taken 16 times too small, as it would overflow before the result underflows.
    """
    x = _in_range(x)
    wide = arithmetic.widen(x)
    cubic, linear = float(-_CUBIC / constants.LN2), float(-_LINEAR / constants.LN2)
    exponent = wide * (wide * wide * cubic + linear) - 4
    mantissa, power = exponential.short_exp2(arithmetic, exponent)
    divisor = (mantissa.scaled(power) + 1 / 16).value.astype(x.dtype)
    return Plain(compiler.divide(x, divisor) / 16)


_FAST_GELU = methods.fast_float32(
    _fast_gelu, functools.partial(logistic.far_edge, saturated=_SATURATED), FAST_F32_IN_F64
)


def _steepness(at: Point) -> tuple[Array, Array, Array]:
    """x, g′ and tanh(g / 2), where x stops at a size at which σ′(g) is zero."""
    x = jnp.clip(at.x, -25, 25) if at.x.dtype.itemsize > 2 else jnp.clip(at.x, -11, 11)
    square = x * x
    half_g = x * (times(float(_CUBIC / 2), square) + float(_LINEAR / 2))
    return x, times(float(3 * _CUBIC), square) + float(_LINEAR), at(TANH, half_g)


def _curvature(at: Point, t: Array) -> Array:
    x, rise, bend = _steepness(at)
    factor = rise * (2 - x * rise * bend) + times(float(6 * _CUBIC), x * x)
    return t * (at(_BELL) * factor)


def _bell_partial(at: Point, t: Array) -> Array:
    _, rise, bend = _steepness(at)
    return t * -(at.y * rise * bend)


_TANH_FORMS = "0.5 * x * (1 + tanh({}))", "x * sigmoid(2 * {})"
_TANH_ARGUMENTS = (
    "sqrt(2 / pi) * (x + 0.044715 * x ** 3)",
    "sqrt(2 / pi) * x * (1 + 0.044715 * x ** 2)",
)
GELU = Operator(
    name="gelu",
    formula=_gelu,
    edges=functools.partial(logistic.gated_edges, saturated=_SATURATED),
    underflow=Underflow(True, functools.partial(logistic.far_edge, saturated=_SATURATED)),
    partials=(lambda at, t: t * at(_SLOPE),),
    exceptions=_FAST_GELU | {methods.FAST_FLOAT64: FAST_F64},
    correct_rounding=CorrectRounding({"exp": 11}),
    typical=(-5, 5),
    rules=(*(Rule(outer.format(u)) for outer in _TANH_FORMS for u in _TANH_ARGUMENTS),),
)
_SLOPE: Function = Function(
    name="gelu_slope",
    formula=lambda arithmetic, x: _logistic(arithmetic, x).gated_slope(_cubic(arithmetic, x, 3)),
    partials=(_curvature,),
    exceptions=methods.FAST_EVERYWHERE,
)
_BELL: Function = Function(  # σ′(g). Rounding g first would cost a hundred ULP in the tails.
    name="gelu_bell",
    formula=lambda arithmetic, a: _logistic(arithmetic, -a).slope(),
    partials=(_bell_partial,),
    symmetry="even",
    exceptions=methods.FAST_EVERYWHERE,
)


def _gelu_erf(arithmetic: Arithmetic, x: Array) -> Number | Scaled:
    bell = gaussian.Bell(arithmetic, x, 2)
    gate = bell.mirrored(bell.tail_ratio() * _HALF_ROOT, 1, x > 0)
    factor = arithmetic.exactly(bits.within(x, -50.0, logistic.SATURATED))
    return logistic.gated(arithmetic, Scaled(gate.mantissa * factor, gate.factors), x)


def _fast_gelu_erf(arithmetic: Arithmetic, x: Array) -> Number:
    """x · Φ(x), where 2 · Φ(x) is erfc(|x| / √2), or for a positive x, 2 less that."""
    tail = gaussian.short_tail(arithmetic, x, 2) * 0.5
    return Plain(arithmetic.widen(bits.at_least(x, -15.0)) * jnp.where(x > 0, 1 - tail, tail))


_FAST_GELU_ERF = methods.fast_float32(_fast_gelu_erf, lambda y, _: y, FAST_F32_IN_F64)


def _erf_slope(arithmetic: Arithmetic, x: Array) -> Scaled:
    """Φ(x) + x · φ(x), whose values at x and -x add up to 1."""
    bell = gaussian.Bell(arithmetic, x, 2)
    ratio = bell.tail_ratio() * _HALF_ROOT - arithmetic.exactly(bell.a) * _HEIGHT
    return bell.mirrored(ratio, 1, x > 0)


def _density(arithmetic: Arithmetic, a: Array) -> Scaled:
    bell = gaussian.Bell(arithmetic, a, 2)
    return bell.power.times(bell.mantissa * _HEIGHT)


def _erf_curvature(at: Point, t: Array) -> Array:
    x = jnp.clip(at.x, -50, 50)
    return t * (at(_DENSITY) * (2 - x * x))


_ERF_FORMS = "0.5 * x * (1 + erf({}))", "0.5 * x * erfc(-{})"
_ERF_ARGUMENTS = "x / sqrt(2)", "x * sqrt(0.5)"
GELU_ERF = Operator(
    name="gelu_erf",
    options={"approximate": False},
    formula=_gelu_erf,
    edges=logistic.gated_edges,
    underflow=Underflow(signed=True, edges=logistic.far_edge),
    partials=(lambda at, t: t * at(_ERF_SLOPE),),
    exceptions=_FAST_GELU_ERF,
    correct_rounding=CorrectRounding({"erfc": 20, "exp": 11}),
    typical=(-5, 5),
    rules=(*(Rule(outer.format(u)) for outer in _ERF_FORMS for u in _ERF_ARGUMENTS),),
)
_ERF_SLOPE: Function = Function(
    name="gelu_erf_slope",
    formula=_erf_slope,
    partials=(_erf_curvature,),
    exceptions=methods.FAST_EVERYWHERE,
)
_DENSITY: Function = Function(
    name="normal_density",
    formula=_density,
    partials=(lambda at, t: t * -(finite(at.x) * at.y),),
    symmetry="even",
    exceptions=methods.FAST_EVERYWHERE,
)


@public(GELU, GELU_ERF)
def gelu(
    x: ArrayLike, /, approximate: bool = True, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None
) -> Array:
    """The Gaussian error linear unit, rounded once and accurate in the negative tail.

    It is x · Φ(x), or if `approximate`, as by default in `jax.nn`, the form that uses tanh. The
    error bound is against the exact value of the chosen form.
    """
    if not isinstance(approximate, bool | np.bool_):
        raise TypeError(f"approximate must be True or False, not {approximate!r}")
    return call(GELU if approximate else GELU_ERF, mode, soc, x)
