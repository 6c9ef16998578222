"""tanh, and a slope that stays accurate in the tails."""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import (
    bits,
    compiler,
    complex_quotients,
    constants,
    exponential,
    fits,
    short_formulas,
)
from jax_ascend_ops._arithmetic.fits import Fit
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Rule
from jax_ascend_ops._core.derivatives import times
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._core.narrow import ShortFormula
from jax_ascend_ops._operators.logarithms import log_of_one_plus
from jax_ascend_ops._tiling import schemes

_COTH = Fit("coth", "x/tanh(x)", 0.1734, slack=1)


def _tanh(arithmetic: Arithmetic, a: Array) -> Number:
    """(e^2a - 1) / (e^2a + 1), where e^2a = 2^k · (1 + 2r / d) and d = r·coth r - r.

    Clearing d from both sides leaves one short polynomial and one division.
    """
    # tanh 20 rounds to 1, even in float64.
    r, k = exponential.reduce(arithmetic, a, 20.0, constants.LN2 / 2)
    d = arithmetic.polynomial(_COTH, r * r).plus_smaller(-r)
    power = bits.power_of_two(k, arithmetic.dtype)
    growth = arithmetic.exactly(power * 0.5).plus_smaller(arithmetic.constant(-0.5))
    upper = r.scaled(power) + growth * d
    return upper / (upper + d)


def _fast_tanh(arithmetic: Arithmetic, a: Array) -> Number:
    """The same quotient as `_tanh`, in the fewest float32 steps.

    One float32 serves for ln 2: as k grows, so does the error in r, but its effect falls faster.
    """
    a, step = bits.at_most(a, 10.0), float(constants.LN2 / 2)
    k, power = exponential.nearest_power(a * (1 / step))
    r = a - k * step
    z = r * r
    _, second, third = (float(term / 2) for term in fits.coefficients(_COTH, "single"))
    half_d = z * (z * third + second) + compiler.opaque(0.5 - 0.5 * r)
    # The power of two makes both products exact, so the first sum is zero where k is.
    upper = power * r + (power * half_d - half_d)
    return arithmetic.exactly(upper) / arithmetic.exactly(2 * half_d + upper)


def _tanh_slope(arithmetic: Arithmetic, a: Array) -> Scaled:
    """1 / cosh², which unlike 1 - tanh² does not cancel in the tails."""
    underflows = jnp.finfo(a.dtype).maxexp / 2
    parts = exponential.exponentials(arithmetic, a, underflows)
    mantissa, power = parts.mantissa(1), parts.power(-1, 1)
    return Scaled(1 / (mantissa * mantissa), [power, power])


# The slope as a value, for `stabilize`.
_SECH_SQUARED = Operator(
    name="sech_squared",
    formula=_tanh_slope,
    partials=(lambda at, t: t * (times(-2, at(TANH)) * at.y),),
    symmetry="even",
    typical=(-10, 10),
)
TANH: Operator = Operator(
    name="tanh",
    formula=_tanh,
    complex_formula=complex_quotients.tanh,
    partials=(lambda at, t: t * at(TANH_SLOPE),),
    symmetry="odd",
    like_x=True,
    exceptions=methods.FAST_WITH_EXACT_DIVISION
    | methods.fast_float32(_fast_tanh)
    | {
        methods.BFLOAT16: ShortFormula(
            functools.partial(short_formulas.odd_rational, limit=3.5, slope=1.0), 4, slope=1.0
        ),
        methods.FLOAT16: ShortFormula(
            functools.partial(short_formulas.odd_rational, limit=4.6, slope=1.0), 5
        ),
    },
    correct_rounding=CorrectRounding({"coth": 5}),
    typical=(-10, 10),
    scheme=schemes.SCRATCH_CHUNKS,
    stands_for=lax.tanh_p,
    slope_from_result=lambda at, t: t * ((1 + at.y) * (1 - at.y)),
    rules=(
        Rule("(exp(x) - exp(-x)) / (exp(x) + exp(-x))"),
        Rule("(exp(x) - 1) / (exp(x) + 1)", "tanh(x / 2)"),
        Rule("2 * sigmoid(x) - 1", "tanh(x / 2)"),
        Rule("2 / (1 + exp(-x)) - 1", "tanh(x / 2)"),
        Rule("1 - tanh(x) ** 2", "sech_squared(x)", (_SECH_SQUARED,)),
        Rule("1 + tanh(x)", "2 * sigmoid(2 * x)"),
        Rule("1 - tanh(x)", "2 * sigmoid(-2 * x)"),
        Rule("log(1 + tanh(x))", "log_of_one_plus(tanh(x))", (log_of_one_plus,)),
        Rule("log(1 - tanh(x))", "log_of_one_plus(-tanh(x))", (log_of_one_plus,)),
        Rule("a + a * tanh(x)", "a * (2 * sigmoid(2 * x))"),  # A step of the slope on jax 0.10.
    ),
)
TANH_SLOPE: Function = Function(
    name="tanh_slope",
    formula=_tanh_slope,
    complex_formula=complex_quotients.tanh_slope,
    partials=(lambda at, t: t * (times(-2, at(TANH)) * at.y),),
    symmetry="even",
    exceptions=methods.FAST_EVERYWHERE,
)


@public(TANH)
def tanh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The hyperbolic tangent of `x`. Its derivative stays accurate in the tails."""
    return call(TANH, mode, soc, x)
