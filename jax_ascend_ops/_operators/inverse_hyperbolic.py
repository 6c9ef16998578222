"""asinh, acosh and atanh, each a logarithm."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import (
    bits,
    compiler,
    logarithm,
    quadratics,
)
from jax_ascend_ops._arithmetic.numbers import Number, Summed
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule, Special
from jax_ascend_ops._core.derivatives import cubed, finite, times
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._tiling import schemes


def _summed(arithmetic: Arithmetic, difference: Number, total: Number, k: Array) -> Summed:
    """k · ln 2 + ln(p / q), from p - q and p + q."""
    return logarithm.summed(arithmetic, difference.scaled(2.0) / total, k.astype(np.int32))


def _asinh(arithmetic: Arithmetic, a: Array) -> Number:
    x = quadratics.shrunk(arithmetic, a)
    return logarithm.log(arithmetic, x.square_plus_one().sqrt().plus_smaller(x.a), None, x.halvings)


def _rounded_asinh(arithmetic: Arithmetic, a: Array) -> Summed:
    x = quadratics.shrunk(arithmetic, a)
    root = x.square_plus_one().sqrt()
    grown = root.plus_smaller(x.a)
    k, power = logarithm.nearest_power(arithmetic, grown, x.one)
    near = k == 0  # Where grown - 1 would cancel, the same quotient is a / (root + 1).
    total = root.where(near, grown) + power
    return _summed(arithmetic, x.a.where(near, grown - power), total, k)


def _asinh_slope(arithmetic: Arithmetic, a: Array) -> Number:
    x = quadratics.shrunk(arithmetic, a)
    return (1 / x.square_plus_one().sqrt()).normalized().scaled(x.scale)


def _acosh(arithmetic: Arithmetic, a: Array) -> Number:
    x = quadratics.shrunk(arithmetic, bits.at_least(a, 0.0))  # The root makes NaN below 1.
    grown = x.a.plus_smaller(x.square_minus_one().sqrt())
    return logarithm.log(arithmetic, grown, None, x.halvings)


def _fast_acosh(arithmetic: Arithmetic, a: Array) -> Number:
    """With a + √(a² - 1) = 2^k · (1 + f), f is summed from its parts, so nothing cancels near 1."""
    t = a - 1
    root = bits.at_most(compiler.sqrt(t * t + (t + t)), a)  # Where the square overflows, it is a.
    mean = a + 0.5 * (root - a)  # XLA would add first, and overflow, in a / 2 + root / 2.
    k = logarithm.exponent_bits(mean) + np.uint32(2**23)
    first, second = (bits.from_bits(bits.to_bits(part) - k, a.dtype) for part in (a, root))
    f = arithmetic.exactly(first) - 1 + arithmetic.exactly(second)
    return logarithm.joined(arithmetic, f, logarithm.as_float(k, a.dtype))


def _fast_acosh_edges(y: Array, a: Array) -> Array:
    return jnp.where(a >= 1, y, np.nan)


def _rounded_acosh(arithmetic: Arithmetic, a: Array) -> Summed:
    x = quadratics.shrunk(arithmetic, bits.at_least(a, 0.0))
    root = x.square_minus_one().sqrt()
    grown = x.a.plus_smaller(root)
    k, power = logarithm.nearest_power(arithmetic, grown, x.one)
    return _summed(arithmetic, (x.a - power) + root, grown + power, k)


def _acosh_slope(arithmetic: Arithmetic, a: Array) -> Number:
    x = quadratics.shrunk(arithmetic, bits.nan_where(a < 1, a))
    return (1 / x.square_minus_one().sqrt()).normalized().scaled(x.scale)


def _one_plus_and_minus(arithmetic: Arithmetic, a: Array) -> tuple[Number, Number]:
    one, x = arithmetic.constant(1), arithmetic.exactly(bits.nan_where(a > 1, a))
    return one.plus_smaller(x), one.plus_smaller(-x)


def _atanh(arithmetic: Arithmetic, a: Array) -> Number:
    return logarithm.log(arithmetic, *_one_plus_and_minus(arithmetic, a)).scaled(0.5)


def _rounded_atanh(arithmetic: Arithmetic, a: Array) -> Summed:
    upper, lower = _one_plus_and_minus(arithmetic, a)
    k, lower = logarithm.nearest_power(arithmetic, upper, lower)
    return _summed(arithmetic, upper - lower, upper + lower, k).scaled(0.5)


def _atanh_slope(arithmetic: Arithmetic, a: Array) -> Number:
    """1 / (1 - a²). As in JAX it is finite beyond 1, where a program may mask it."""
    x = quadratics.shrunk(arithmetic, a)
    return (1 / ((x.one - x.a) * (x.one + x.a))).normalized().scaled(x.scale).scaled(x.scale)


def _root_slope_partial(at: Point, t: Array) -> Array:
    return t * cubed(-finite(at.x), at.y)


ASINH = Operator(
    name="asinh",
    formula=_asinh,
    partials=(lambda at, t: t * at(_ASINH_SLOPE),),
    symmetry="odd",
    like_x=True,
    specials=(Special(math.inf, math.inf),),
    correct_rounding=CorrectRounding({"log_quotient": 7}, _rounded_asinh),
    typical=(-100, 100),
    scheme=schemes.SCRATCH_CHUNKS,
    stands_for=lax.asinh_p,
    rules=(Rule("log(x + sqrt(x ** 2 + 1))"),),
)
_ASINH_SLOPE: Function = Function(
    name="asinh_slope",
    formula=_asinh_slope,
    partials=(_root_slope_partial,),
    symmetry="even",
    specials=(Special(math.inf, 0.0),),
    exceptions=methods.FAST_EVERYWHERE,
)
ACOSH = Operator(
    name="acosh",
    formula=_acosh,
    partials=(lambda at, t: t * at(_ACOSH_SLOPE),),
    specials=(Special(math.inf, math.inf),),
    exceptions=methods.fast_float32(_fast_acosh, _fast_acosh_edges),
    correct_rounding=CorrectRounding({"log_quotient": 7}, _rounded_acosh),
    typical=(1, 100),
    domain=(1.0, math.inf),
    scheme=schemes.SCRATCH_CHUNKS,
    stands_for=lax.acosh_p,
    rules=(Rule("log(x + sqrt(x ** 2 - 1))"),),
)
_ACOSH_SLOPE: Function = Function(
    name="acosh_slope",
    formula=_acosh_slope,
    partials=(_root_slope_partial,),
    symmetry="even",  # As in JAX it is finite below -1, where a program may mask it.
    specials=(Special(1.0, math.inf), Special(math.inf, 0.0)),
    exceptions=methods.FAST_EVERYWHERE,
)
ATANH = Operator(
    name="atanh",
    formula=_atanh,
    partials=(lambda at, t: t * at(_ATANH_SLOPE),),
    symmetry="odd",
    like_x=True,
    specials=(Special(1.0, math.inf),),
    correct_rounding=CorrectRounding({"log_quotient": 7}, _rounded_atanh),
    typical=(-1, 1),
    domain=(-1.0, 1.0),
    poles=(-1.0, 1.0),
    scheme=schemes.SCRATCH_CHUNKS,
    stands_for=lax.atanh_p,
    rules=(Rule("log((1 + x) / (1 - x))", "2 * atanh(x)"),),
)
_ATANH_SLOPE: Function = Function(
    name="atanh_slope",
    formula=_atanh_slope,
    partials=(lambda at, t: t * (times(2, finite(at.x) * at.y) * at.y),),
    symmetry="even",
    specials=(Special(1.0, math.inf), Special(math.inf, 0.0)),
    exceptions=methods.FAST_EVERYWHERE,
)


@public(ASINH)
def asinh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The inverse hyperbolic sine of `x`."""
    return call(ASINH, mode, soc, x)


@public(ACOSH)
def acosh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The inverse hyperbolic cosine of `x`; NaN below 1."""
    return call(ACOSH, mode, soc, x)


@public(ATANH)
def atanh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The inverse hyperbolic tangent of `x`: infinite at ±1, and NaN beyond."""
    return call(ATANH, mode, soc, x)
