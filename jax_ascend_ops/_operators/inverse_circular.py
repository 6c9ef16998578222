"""asin and acos: an identity moves the argument near zero, where a polynomial serves."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import (
    bits,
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
from jax_ascend_ops._core.derivatives import cubed
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._core.narrow import ShortFormula

_ASIN = Fit("asin", "asin(x)/x", 0.5)


def _small_arcsine(arithmetic: Arithmetic, a: Array) -> tuple[Number, Array]:
    """asin a where a ≤ 1/2, and elsewhere acos a, which is 2·asin √((1 - a) / 2).

    The second result is a mask of where a > 1/2.
    """
    beyond = a > 0.5
    near, far = arithmetic.exactly(a), arithmetic.exactly(0.5 - 0.5 * a)
    z = far.where(beyond, near * near)
    t = far.sqrt().scaled(2.0).where(beyond, near)
    return arithmetic.odd_polynomial(_ASIN, t, z), beyond


def _asin(arithmetic: Arithmetic, a: Array) -> Number:
    y, beyond = _small_arcsine(arithmetic, a)
    return arithmetic.constant(PI / 2).plus_smaller(-y).where(beyond, y)


def _acos(arithmetic: Arithmetic, x: Array) -> Number:
    y, beyond = _small_arcsine(arithmetic, bits.magnitude(x))
    # Left to right: π - y, π/2 + y, π/2 - y, y.
    right_angles = jnp.where(beyond, arithmetic.either(x < 0, 2, 0), 1.0)
    sign = arithmetic.either(beyond == (x < 0), -1, 1)
    return arithmetic.constant(PI / 2).scaled(right_angles).plus_smaller(y.scaled(sign))


def _asin_slope(arithmetic: Arithmetic, a: Array) -> Number:
    return 1 / quadratics.one_minus_square(arithmetic, a).sqrt()


ASIN = Operator(
    name="asin",
    formula=_asin,
    partials=(lambda at, t: t * at(_SLOPE),),
    symmetry="odd",
    like_x=True,
    exceptions=methods.FAST_WITH_EXACT_DIVISION
    | {methods.FLOAT16: ShortFormula(short_formulas.float16_asin, 4)},
    correct_rounding=CorrectRounding({"asin": 11}),
    typical=(-1, 1),
    domain=(-1.0, 1.0),
    stands_for=lax.asin_p,
)
ACOS = Operator(
    name="acos",
    formula=_acos,
    partials=(lambda at, t: t * -at(_SLOPE),),
    exceptions=methods.FAST_WITH_EXACT_DIVISION,
    correct_rounding=CorrectRounding({"asin": 11}),
    typical=(-1, 1),
    domain=(-1.0, 1.0),
    stands_for=lax.acos_p,
)
_SLOPE: Function = Function(
    name="asin_slope",
    formula=_asin_slope,
    partials=(lambda at, t: t * cubed(at.x, at.y),),
    symmetry="even",
    specials=(Special(1.0, math.inf),),
    exceptions=methods.FAST_EVERYWHERE,
)


@public(ASIN)
def asin(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The arc sine of `x`, in [-π/2, π/2]; NaN outside [-1, 1]."""
    return call(ASIN, mode, soc, x)


@public(ACOS)
def acos(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The arc cosine of `x`, in [0, π]; NaN outside [-1, 1]."""
    return call(ACOS, mode, soc, x)
