"""sin πx and cos πx, whose range reduction is exact."""

import math
from fractions import Fraction

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import (
    bits,
    short_formulas,
    sines,
    subnormals,
)
from jax_ascend_ops._arithmetic.constants import PI
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import (
    FAST_F32,
    Arithmetic,
)
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Rule, Underflow
from jax_ascend_ops._core.derivatives import times
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._core.narrow import ShortFormula


def _reduce(arithmetic: Arithmetic, a: Array) -> tuple[Array, Array]:
    """a less the nearest integer, and a sign bit that is set where that integer is odd."""
    # Every float from 2^precision on is even. a · 0 is zero for those, but NaN for infinity.
    wide = arithmetic.widen(jnp.where(a >= 2.0 ** bits.precision(a.dtype), a * 0, a))
    if wide.dtype == a.dtype:
        wide = wide - 2 * jnp.floor(wide * 0.5)
    k, k_bits = bits.nearest_integer(wide)
    return wide - k, bits.odd_as_sign(k_bits)


def _signed_sine(arithmetic: Arithmetic, r: Number, sign: Array) -> Number:
    """±sin πr, where a zero is +0, as IEEE 754 asks."""
    sign = jnp.where(r.value == 0, sign.dtype.type(0), sign)
    y = arithmetic.odd_polynomial(sines.SINPI, r)
    if not arithmetic.has_spare_bits:  # Rounding errors could pass 1, or miss it.
        peak = abs(r.value) == 0.5
        y = arithmetic.exactly(jnp.where(peak, 2 * r.value, bits.within(y.value, -1.0, 1.0)))
    return y.flipped(sign)


def _sinpi_times(arithmetic: Arithmetic, a: Array, factor: Fraction | None) -> Number:
    # Near the bottom of the range sin πa is linear, so work on a multiple of a: low parts then do
    # not underflow, and a subnormal a whose result is normal is not read as zero.
    lift = 2 * bits.precision(a.dtype)
    raised, low = subnormals.lifted(a, lift)
    r, sign = _reduce(arithmetic, raised)
    y = _signed_sine(arithmetic, arithmetic.exactly(r), sign)
    y = y if factor is None else y * factor
    return y.normalized().scaled(jnp.where(low, arithmetic.dtype.type(2.0**-lift), 1.0))


def _cospi(arithmetic: Arithmetic, a: Array) -> Number:
    r, sign = _reduce(arithmetic, a)
    return _signed_sine(arithmetic, arithmetic.constant(0.5) - arithmetic.exactly(abs(r)), sign)


SINPI: Operator = Operator(
    name="sinpi",
    formula=lambda arithmetic, a: _sinpi_times(arithmetic, a, None),
    underflow=Underflow(),
    partials=(lambda at, t: t * times(math.pi, at(COSPI)),),
    symmetry="odd",
    exceptions={methods.FAST_CPU: FAST_F32}
    | {methods.FLOAT16: ShortFormula(short_formulas.float16_sinpi, 5)},
    correct_rounding=CorrectRounding({"sinpi": 8}),
    typical=(-100, 100),
    peak=1.0,
    stands_for=getattr(lax, "sinpi_p", None),  # Not in jax 0.10.
    rules=(Rule("sin(pi * x)"),),
)
COSPI: Operator = Operator(
    name="cospi",
    formula=_cospi,
    partials=(lambda at, t: t * at(_COSPI_SLOPE),),
    symmetry="even",
    exceptions={methods.FAST_CPU: FAST_F32}
    | methods.ROUNDED_BY_DEFAULT
    | {methods.FLOAT16: ShortFormula(short_formulas.float16_cospi, 5)},
    correct_rounding=CorrectRounding({"sinpi": 8}),
    typical=(-100, 100),
    peak=1.0,
    stands_for=getattr(lax, "cospi_p", None),
    rules=(Rule("cos(pi * x)"),),
)
_COSPI_SLOPE: Function = Function(
    name="cospi_slope",
    formula=lambda arithmetic, a: _sinpi_times(arithmetic, a, -PI),
    partials=(lambda at, t: t * times(-(math.pi**2), at(COSPI)),),
    symmetry="odd",
)


@public(SINPI)
def sinpi(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """sin πx: zero with the sign of `x` at integers, and exactly ±1 halfway between them."""
    return call(SINPI, mode, soc, x)


@public(COSPI)
def cospi(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """cos πx: exactly ±1 at integers, and +0 halfway between them."""
    return call(COSPI, mode, soc, x)
