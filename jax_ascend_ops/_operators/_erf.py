"""erf, as one polynomial or two, and erfc, as the bell curve times a slowly varying factor."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import (
    bits,
    compiler,
    constants,
    gaussian,
    short_formulas,
    subnormals,
)
from jax_ascend_ops._arithmetic.fits import SHORTEST_DOUBLE_FIT, Fit, Rational
from jax_ascend_ops._arithmetic.numbers import Number, Plain, Scaled
from jax_ascend_ops._arithmetic.precisions import (
    F32_IN_F64,
    FAST_F32_IN_F64,
    Arithmetic,
)
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Rule, Underflow
from jax_ascend_ops._core.derivatives import finite, times
from jax_ascend_ops._core.methods import CorrectRounding, Method
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._core.narrow import ShortFormula

_AT_ZERO = float(constants.root(4 / constants.PI))  # The slope of erf at zero.
_NEAR = 1.25
_FOUR = np.float32(4).view(np.int32)
# A float32 holds the constant term, 2/√π, to only 24.2 bits.
_SMALL = Fit(
    "erf",
    "erf(x)/x",
    _NEAR,
    None,
    None,
    ("single", "single_pair", "half", "double_pair"),
    slack_by_grade={"single": 0.6},
)
# With bits to spare for its cancellation, one polynomial reaches to where erf rounds to 1.
_WHOLE = Fit(
    "erf_whole", "erf(x)/x", 4.0, None, None, ("half", "double"), slack_by_grade=SHORTEST_DOUBLE_FIT
)
_QUOTIENT = Rational(
    "erf_rational", "erf(sqrt(x))/sqrt(x)", "sqrt(x)/erf(sqrt(x))", (0, 16), (7, 8), "float64"
)
# For correct rounding, erf(x) / x is expanded about the middle of the range of x², where its terms
# hardly cancel.
_CENTRED = Fit("erf_centred", "erf(sqrt(x+8))/sqrt(x+8)", 8.0, -8.0, None, ())
# For each type: the fit beyond _NEAR, its centre, and where erf rounds to 1.
_LARGE = {
    np.dtype(np.float32): (
        Fit("erf_large", "erf(x+5/2)", 1.5, -1.25, None, ("single", "single_pair", "half")),
        2.5,
        4.0,
    ),
    np.dtype(np.float64): (
        Fit("erf_far", "erf(x+7/2)", 2.5, -2.25, None, ("double_pair",)),
        3.5,
        6.0,
    ),
}
_BELOW_ONE = Fit("erf_below_one", "erf(x)/x", 1.0, None, None, ("single",), slack=1.5)
_EIGHTH_ROOT = Rational("erfc_eighth_root", "erfc(x)^(1/8)", "8*erfc(x)^(7/8)", (1, 4), (7, 1))


def _lifted(
    approximation: Callable[[Arithmetic, Array, Array], Number], arithmetic: Arithmetic, a: Array
) -> Scaled:
    """erf a, from an `approximation` that takes a, and also a within its reach and magnified.

    Near the bottom of the range erf is linear. Magnified, a subnormal is not read as zero.
    """
    lift = 2 * bits.precision(a.dtype)
    raised, low = subnormals.lifted(a, lift)
    y = approximation(arithmetic, a, bits.at_most(raised, _LARGE[a.dtype][2]))
    return Scaled(y, [arithmetic.either(low, 2.0**-lift, 1)])


def _quotient(arithmetic: Arithmetic, a: Array) -> Number:
    """Two short polynomials run side by side, where the steps of one long one wait in turn."""
    # The bits of a subnormal, read as an integer, are its value times 2^149.
    word = bits.to_bits(a).astype(np.int32)
    low = jnp.where(word < 2**23, word, 0)
    normal = bits.from_bits(jnp.minimum(word - low, _FOUR).astype(np.uint32), a.dtype)
    x = arithmetic.exactly(arithmetic.widen(normal) + low.astype(np.float64) * 2.0**-149)
    return x * arithmetic.rational(_QUOTIENT, (x * x).value)


def _centred(arithmetic: Arithmetic, _: Array, raised: Array) -> Number:
    x = arithmetic.exactly(raised)
    return arithmetic.odd_polynomial(_CENTRED, x, x * x - 8)


def _erf(arithmetic: Arithmetic, a: Array, raised: Array) -> Number:
    fit, centre, _ = _LARGE[a.dtype]
    x = arithmetic.exactly(raised)
    if arithmetic.widened:
        return arithmetic.odd_polynomial(_WHOLE, x)
    offset = raised - centre
    if a.dtype == np.float32:
        large = arithmetic.polynomial(fit, arithmetic.exactly(offset))
    else:
        # At its left end this polynomial's terms cancel. There the offset also rounds, up to 1.5,
        # and a chord of erf's slope makes up for that.
        large = arithmetic.with_tail_share(1 / 32).polynomial(fit, arithmetic.exactly(offset))
        lost = raised - compiler.opaque(compiler.opaque(offset) + centre)
        large = large.plus_tail((0.82 - 0.47 * raised) * lost)
    # The small one's terms cancel by a third, so one more of them is summed in pairs.
    return large.where(a > _NEAR, arithmetic.with_tail_share(1 / 8).odd_polynomial(_SMALL, x))


def _erf_edges(y: Array, a: Array) -> Array:
    return jnp.where(a >= _LARGE[a.dtype][2], 1.0, bits.at_most(y, 1.0))


def _fast_erf(arithmetic: Arithmetic, a: Array) -> Number:
    """a · P(a²) below 1, and beyond it 1 - Q(a)^8, since a root of erfc has a short polynomial."""
    root = arithmetic.rational(_EIGHTH_ROOT, bits.at_most(a, 4.0))
    square = root * root
    fourth = square * square
    small = arithmetic.odd_polynomial(_BELOW_ONE, arithmetic.exactly(a))
    return small.where(a < 1, 1 - fourth * fourth)


def _fast_erf_edges(y: Array, a: Array) -> Array:
    """Corrects erf of a subnormal, since the largest subnormals have normal results.

    Setting one more bit adds the smallest normal number, so that a CPU does not read it as zero.
    """
    smallest, slope = np.float32(2.0**-126), np.float32(_AT_ZERO)
    raised = bits.from_bits(bits.to_bits(a) | bits.to_bits(smallest), a.dtype)
    return jnp.where(a < smallest, raised * slope - smallest * slope, y)


def _fast_erfc(arithmetic: Arithmetic, x: Array) -> Number:
    tail = gaussian.short_tail(arithmetic, x, 1).astype(x.dtype)
    return Plain(jnp.where(x < 0, 2 - tail, tail))


def _erfc(arithmetic: Arithmetic, x: Array) -> Scaled:
    if x.dtype == np.float64:  # Or else the errors of two long polynomials add up to over 1 ULP.
        arithmetic = arithmetic.with_tail_share(1 / 16)
    bell = gaussian.Bell(arithmetic, x, 1)
    return bell.mirrored(bell.tail_ratio(), 2, x < 0)


def _tabled_erfc(arithmetic: Arithmetic, x: Array) -> Scaled:
    bell = gaussian.Bell(arithmetic, x, 1)
    return bell.mirrored(gaussian.tabled_tail_ratio(arithmetic, bell.a), 2, x < 0)


def _slope(arithmetic: Arithmetic, a: Array) -> Scaled:
    bell = gaussian.Bell(arithmetic, a, 1)
    return bell.power.times(bell.mantissa * constants.root(4 / constants.PI))


_FAST_ERFC = methods.fast_float32(_fast_erfc, arithmetic=FAST_F32_IN_F64)

ERF = Operator(
    name="erf",
    formula=functools.partial(_lifted, _erf),
    edges=_erf_edges,
    underflow=Underflow(),
    partials=(lambda at, t: t * at(_SLOPE),),
    symmetry="odd",
    exceptions=methods.FAST_EVERYWHERE
    | methods.fast_float32(_fast_erf, _fast_erf_edges)
    | {
        methods.CPU_FLOAT32: Method(F32_IN_F64, _quotient, lambda y, a: bits.nan_where(a != a, y)),
        methods.BFLOAT16: ShortFormula(
            functools.partial(short_formulas.odd_polynomial, limit=2.25, slope=_AT_ZERO),
            6,
            slope=_AT_ZERO,
        ),
        methods.FLOAT16: ShortFormula(
            functools.partial(short_formulas.odd_rational, limit=2.65, slope=None), 7
        ),
    },
    correct_rounding=CorrectRounding({"erf_centred": 25}, functools.partial(_lifted, _centred)),
    typical=(-4, 4),
    peak=1.0,
    stands_for=lax.erf_p,
)
ERFC = Operator(
    name="erfc",
    formula=_erfc,
    underflow=Underflow(),
    partials=(lambda at, t: t * -at(_SLOPE),),
    exceptions=_FAST_ERFC | methods.fused_pairs(_tabled_erfc),
    correct_rounding=CorrectRounding({"erfc": 20, "exp": 11}),
    typical=(-4, 9),
    peak=2.0,
    stands_for=lax.erfc_p,
    rules=(
        Rule("1 - erf(x)"),
        Rule("1 + erf(x)", "erfc(-x)"),
    ),
)
_SLOPE: Function = Function(
    name="erf_slope",
    formula=_slope,
    partials=(lambda at, t: t * times(-2, finite(at.x) * at.y),),
    symmetry="even",
    exceptions=methods.FAST_EVERYWHERE,
)


@public(ERF)
def erf(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The error function of `x`, which never exceeds 1 in size."""
    return call(ERF, mode, soc, x)


@public(ERFC)
def erfc(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """1 - erf(x), which keeps its relative accuracy until it underflows."""
    return call(ERFC, mode, soc, x)
