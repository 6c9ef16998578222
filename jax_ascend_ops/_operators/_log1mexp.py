"""log1mexp: ln x - x/2 and a short polynomial near zero, and further out ln(1 - e) of a small e."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import (
    bits,
    compiler,
    exponential,
    logarithm,
    subnormals,
)
from jax_ascend_ops._arithmetic.fits import Fit
from jax_ascend_ops._arithmetic.numbers import Number, Plain, Scaled
from jax_ascend_ops._arithmetic.precisions import FAST_F32, Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule
from jax_ascend_ops._core.derivatives import has_short_range, in_float32
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators.exponentials import EXPM1

_NEAR = 1.25
_BEND = Fit(
    "log1mexp", "log(2*sinh(x/2)/x)/x^2", _NEAR, None, None, slack=2, slack_by_grade={"double": 9}
)


def _log1mexp(arithmetic: Arithmetic, x: Array) -> Scaled:
    arithmetic = arithmetic.with_tail_share(1 / 16).with_estrin()
    f, k = logarithm.split(x)
    number = arithmetic.exactly(bits.at_most(x, exponential.far(x)))
    square = number * number
    rest = number.scaled(-0.5).plus_smaller(square * arithmetic.polynomial(_BEND, square))
    tail, power = exponential.exp(arithmetic, -number)
    return logarithm.of_complement(tail, power, x < _NEAR, arithmetic.exactly(f), k, rest)


def _edges(y: Array, x: Array) -> Array:
    return jnp.where(subnormals.is_zero(x), -np.inf, bits.nan_where(bits.is_negative(x), y))


def _slope(arithmetic: Arithmetic, x: Array) -> Number:
    """1 / (e^x - 1). Where e^x overflows the type of x, the formula for it stops growing."""
    slope = compiler.divide(1, EXPM1.formula(arithmetic, x).value)
    return Plain(jnp.where(x > jnp.finfo(x.dtype).maxexp * exponential.LN2, 0, slope))


def _partial(at: Point, t: Array) -> Array:
    if has_short_range(t):
        return (in_float32(t) * at(_ROUGH_SLOPE, in_float32(at.x))).astype(t.dtype)
    return t * at(_SLOPE)


LOG1MEXP = Operator(
    name="log1mexp",
    formula=_log1mexp,
    edges=_edges,
    partials=(_partial,),
    exceptions=methods.FAST_EVERYWHERE,
    typical=(0, 10),
    domain=(0.0, math.inf),
    poles=(0.0,),
    rules=(
        Rule("log(1 - exp(-x))"),
        Rule("jax.nn.log1mexp(x)"),
    ),
)
_SLOPE: Function = Function(
    name="log1mexp_slope",
    formula=_slope,
    edges=lambda y, x: jnp.where(abs(x) < jnp.finfo(x.dtype).eps / 4, compiler.divide(1, x), y),
    partials=(lambda at, t: t * -(at.y * (1 + at.y)),),
)
# For a narrow type's slope, which is taken in float32 but needs few of its bits.
_ROUGH_SLOPE = dataclasses.replace(
    _SLOPE,
    name="log1mexp_rough_slope",
    exceptions={methods.Case(None, None, ("float32",)): FAST_F32},
)


@public(LOG1MEXP)
def log1mexp(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """log(1 - e^-x), as in `jax.nn`; NaN below 0."""
    return call(LOG1MEXP, mode, soc, x)
