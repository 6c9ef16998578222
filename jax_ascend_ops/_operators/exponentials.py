"""exp, exp2 and expm1: take out a power of two, approximate the rest, and put it back."""

import functools
from fractions import Fraction

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, complex_plane, constants, exponential, short_formulas
from jax_ascend_ops._arithmetic.fits import SHORTEST_DOUBLE_FIT, Fit
from jax_ascend_ops._arithmetic.numbers import Scaled
from jax_ascend_ops._arithmetic.precisions import FAST_F32, Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Rule, Underflow
from jax_ascend_ops._core.derivatives import times
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._core.narrow import ShortFormula

_EXPM1 = Fit("expm1", "expm1(x)/x", 0.3468, -0.3468, slack_by_grade=SHORTEST_DOUBLE_FIT)
_EXP2_FRACTION = Fit("exp2_fraction", "2^x", 1.0, 0.0, grades=("single",), slack=1.5)


def _exp(arithmetic: Arithmetic, x: Array) -> Scaled:
    far = exponential.far(x)
    mantissa, power = exponential.exp(arithmetic, arithmetic.exactly(bits.within(x, -far, far)))
    return power.times(mantissa)


def _exp2(arithmetic: Arithmetic, x: Array, factor: Fraction | None = None) -> Scaled:
    far = 1.5 * exponential.far(x)
    mantissa, power = exponential.exp2(arithmetic, arithmetic.exactly(bits.within(x, -far, far)))
    return power.times(mantissa if factor is None else mantissa * factor)


def _fast_exp2(arithmetic: Arithmetic, x: Array) -> Scaled:
    """2^⌊x⌋ · 2^r, where 0 ≤ r ≤ 1. Rounding down lets one factor reach every normal result."""
    x = bits.within(x, -127.0, 128.0)
    k = lax.floor(x)
    mantissa = arithmetic.polynomial(_EXP2_FRACTION, arithmetic.exactly(x - k))
    return Scaled(mantissa, [exponential.nearest_power(k)[1]])


def _expm1(arithmetic: Arithmetic, x: Array) -> Scaled:
    """Twice (2^k - 1 + 2^k · (e^r - 1)) / 2, as 2^k itself overflows just before the result."""
    overflows = (jnp.finfo(x.dtype).maxexp + 0.25) * exponential.LN2
    r, k = exponential.split_exp(arithmetic, arithmetic.exactly(bits.within(x, -45.0, overflows)))
    half = bits.power_of_two(k, arithmetic.dtype, -1)
    growth = arithmetic.odd_polynomial(_EXPM1, r, r).scaled(half)
    return Scaled((arithmetic.exactly(half) - 0.5).plus_smaller(growth), [2.0])


EXP = Operator(
    name="exp",
    formula=_exp,
    underflow=Underflow(where=exponential.underflows),
    complex_formula=complex_plane.exp,
    partials=(lambda at, t: t * at.y,),
    exceptions=methods.FAST_EVERYWHERE
    | {
        methods.BFLOAT16: ShortFormula(short_formulas.bfloat16_exp, 5, flushes=True),
        methods.FLOAT16: ShortFormula(short_formulas.float16_exp, 5),
    },
    correct_rounding=CorrectRounding({"exp": 11}),
    typical=(-80, 80),
    stands_for=lax.exp_p,
    rules=(Rule("exp(x) * x", "zeros_like(x)", where="x == -inf"),),
)
EXP2 = Operator(
    name="exp2",
    formula=_exp2,
    underflow=Underflow(where=lambda x: x < -126),
    partials=(lambda at, t: t * at(_EXP2_SLOPE),),
    ties=True,
    exceptions=methods.FAST_EVERYWHERE
    | methods.fast_float32(_fast_exp2)
    | {
        methods.BFLOAT16: ShortFormula(short_formulas.bfloat16_exp2, 5, flushes=True),
        methods.FLOAT16: ShortFormula(short_formulas.float16_exp2, 5),
    },
    correct_rounding=CorrectRounding({"exp2": 11}),
    typical=(-100, 100),
    stands_for=lax.exp2_p,
)
_EXP2_SLOPE: Function = Function(  # 2^x overflows before its slope does.
    name="exp2_slope",
    formula=functools.partial(_exp2, factor=constants.LN2),
    partials=(lambda at, t: t * times(exponential.LN2, at.y),),
    exceptions=methods.FAST_EVERYWHERE | {methods.FLOAT16: FAST_F32},
)
EXPM1 = Operator(
    name="expm1",
    formula=_expm1,
    partials=(lambda at, t: t * at(EXP),),
    like_x=True,
    exceptions=methods.FAST_EVERYWHERE | methods.ROUNDED_BY_DEFAULT,
    correct_rounding=CorrectRounding({"expm1": 10}),
    typical=(-10, 10),
    stands_for=lax.expm1_p,
    slope_from_result=lambda at, t: t * (1 + at.y),
    rules=(
        Rule("exp(x) - 1"),
        Rule("(a + 1) - exp(x)", "a - expm1(x)", where="abs(x) < 0.5"),
        Rule("(a - exp(x)) + 1", "a - expm1(x)", where="abs(x) < 0.5"),
        Rule("((a + 1) + b) - exp(x)", "(a + b) - expm1(x)", where="abs(x) < 0.5"),
    ),
)


@public(EXP)
def exp(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """e to the power `x`."""
    return call(EXP, mode, soc, x)


@public(EXP2)
def exp2(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """2 to the power `x`; exact at integers."""
    return call(EXP2, mode, soc, x)


@public(EXPM1)
def expm1(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """e^x - 1, accurate near zero. Its derivative stays accurate in the negative tail."""
    return call(EXPM1, mode, soc, x)
