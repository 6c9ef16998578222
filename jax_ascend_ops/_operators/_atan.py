"""atan: a rotation moves the argument near zero, where a polynomial serves."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import (
    bits,
    compiler,
    quadratics,
    short_formulas,
)
from jax_ascend_ops._arithmetic.constants import PI
from jax_ascend_ops._arithmetic.fits import Fit
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Special
from jax_ascend_ops._core.derivatives import finite, times
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._core.narrow import ShortFormula

_ATAN = Fit("atan", "atan(x)/x", 0.4143)
_TO_ONE = Fit("atan_to_one", "atan(x)/x", 1.0, grades=("single",), slack=1.5)


def turned_back(arithmetic: Arithmetic, x: Array | float, y: Array) -> tuple[Array, Number]:
    """The angle of (x, y) in the first quadrant: 0, 1 or 2 times π/4, and the rest."""
    cosine = arithmetic.either(y > (math.sqrt(2) + 1) * x, 0, 1)
    sine = arithmetic.either(y < (math.sqrt(2) - 1) * x, 0, 1)
    x, y = x if isinstance(x, float) else arithmetic.widen(x), arithmetic.widen(y)
    rise = arithmetic.exactly(y * cosine) - arithmetic.exactly(x * sine)
    run = arithmetic.exactly(y * sine) + arithmetic.exactly(x * cosine)
    return sine - cosine + 1, arithmetic.odd_polynomial(_ATAN, rise / run)


def _atan(arithmetic: Arithmetic, a: Array) -> Number:
    # Beyond 2^60 the result is π/2 in any type.
    eighths, rest = turned_back(arithmetic, 1.0, bits.at_most(a, 2.0**60))
    return arithmetic.constant(PI / 4).scaled(eighths).plus_smaller(rest)


def _fast_atan(arithmetic: Arithmetic, a: Array) -> Number:
    """π/2 - atan(1 / a) beyond 1. The longer polynomial costs less than a rotation."""
    large = a > 1
    t = jnp.where(large, compiler.divide(1, a), a)
    angle = arithmetic.odd_polynomial(_TO_ONE, arithmetic.exactly(t))
    return (arithmetic.constant(PI / 2) - angle).where(large, angle)


def _atan_slope(arithmetic: Arithmetic, a: Array) -> Number:
    x = quadratics.shrunk(arithmetic, a)
    return (1 / x.square_plus_one()).normalized().scaled(x.scale).scaled(x.scale)


ATAN = Operator(
    name="atan",
    formula=_atan,
    partials=(lambda at, t: t * at(_SLOPE),),
    symmetry="odd",
    like_x=True,
    exceptions=methods.FAST_WITH_EXACT_DIVISION
    | methods.fast_float32(_fast_atan)
    | {
        methods.BFLOAT16: ShortFormula(short_formulas.atan, 4, slope=1.0),
        methods.GPU_FLOAT16: ShortFormula(short_formulas.atan, 7),
    },
    correct_rounding=CorrectRounding({"atan": 10}),
    typical=(-100, 100),
    stands_for=lax.atan_p,
)
_SLOPE: Function = Function(
    name="atan_slope",
    formula=_atan_slope,
    partials=(lambda at, t: t * (times(-2, finite(at.x) * at.y) * at.y),),
    symmetry="even",
    specials=(Special(math.inf, 0.0),),
    exceptions=methods.FAST_EVERYWHERE | methods.NARROW_SLOPE_IN_FLOAT32,
)


@public(ATAN)
def atan(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The arc tangent of `x`, in [-π/2, π/2]."""
    return call(ATAN, mode, soc, x)
