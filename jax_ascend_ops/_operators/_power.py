"""pow, with the special cases of C99 and the integer arguments of `jnp.power`."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, constants, powers, subnormals
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import (
    TWO_NARROW_IN_F64,
    Arithmetic,
)
from jax_ascend_ops._core import methods, modes, promotion
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, PreparedOperands, Rule
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators.logarithms import LOG

# Every formula takes x and the exponent e. An integer exponent that a float would round comes
# with the rest as a third operand, which is too small to change the sign.


def _exponent(arithmetic: Arithmetic, e: Array, rest: Sequence[Array]) -> Number:
    number = arithmetic.exactly(powers.moderate(e))
    return number.plus_smaller(arithmetic.exactly(*rest)) if rest else number


def _pow(arithmetic: Arithmetic, x: Array, e: Array, *rest: Array) -> Scaled:
    logarithm = powers.log2(arithmetic, x)
    mantissa, power = powers.raised(arithmetic, x, logarithm, _exponent(arithmetic, e, rest))
    return power.times(mantissa)


def _finished(y: Array, x: Array, e: Array, rest: Sequence[Array], lowered: bool) -> Array:
    """|x|^e, or if `lowered` |x|^(e - 1), with its limits at 0 and infinity, its sign and NaN."""
    zero, infinite = subnormals.is_zero(x), jnp.isinf(x)
    falling = e < 1 if lowered else bits.is_negative(e)
    y = jnp.where(zero | infinite, jnp.where(zero == falling, x.dtype.type(np.inf), 0.0), y)
    whole = (jnp.floor(e) == e) & ((e != 0) | subnormals.is_zero(e))
    odd = functools.reduce(operator.xor, (jnp.floor(v * 0.5) != v * 0.5 for v in (e, *rest)))
    y = jnp.where(bits.is_negative(x) & whole & (odd != lowered), -y, y)
    unreal = bits.is_negative(x) & ~(whole | zero | infinite)
    # JAX may round such an e - 1 to an integer, so its slope is finite, and can be masked.
    if lowered:
        unreal &= e > 1 / 8
    return bits.nan_where(unreal | jnp.isnan(x) | jnp.isnan(e), y)


def _pow_edges(y: Array, x: Array, e: Array, *rest: Array) -> Array:
    return jnp.where(subnormals.is_zero(e) | (x == 1), 1.0, _finished(y, x, e, rest, False))


def _base_slope(arithmetic: Arithmetic, x: Array, e: Array, *rest: Array) -> Scaled:
    """|e| · |x|^(e - 1), with e - 1 unrounded."""
    exponent = _exponent(arithmetic, e, rest)
    mantissa, power = powers.raised(arithmetic, x, powers.log2(arithmetic, x), exponent - 1)
    lift = bits.precision(e.dtype)
    size, low = subnormals.lifted(bits.magnitude(e), lift)  # Its product must not underflow.
    size = jnp.where(low, arithmetic.widen(size), abs(exponent.value))
    factors = [*power.factors, arithmetic.either(low, 2.0**-lift, 1)]
    return Scaled(arithmetic.exactly(mantissa.value * size), factors)


def _base_slope_edges(y: Array, x: Array, e: Array, *rest: Array) -> Array:
    y = _finished(jnp.where(abs(x) == 1, abs(e), y), x, e, rest, True)
    return jnp.where(subnormals.is_zero(e) | (e == 1), e, bits.flip(y, bits.sign_bit(e)))


def _exponent_slope(arithmetic: Arithmetic, x: Array, e: Array, *rest: Array) -> Scaled:
    """x^e · ln x."""
    logarithm = powers.log2(arithmetic, x)
    mantissa, power = powers.raised(arithmetic, x, logarithm, _exponent(arithmetic, e, rest))
    return power.times(mantissa * logarithm * constants.LN2)


def _exponent_slope_edges(y: Array, x: Array, e: Array, *_: Array) -> Array:
    y = jnp.where(subnormals.is_zero(x), jnp.where(e < 0, x.dtype.type(-np.inf), 0.0), y)
    y = jnp.where(x == np.inf, jnp.where(e < 0, 0.0, x), y)
    return bits.nan_where(
        bits.is_negative(x) & ~subnormals.is_zero(x) | jnp.isnan(x) | jnp.isnan(e), y
    )


def _logarithm(at: Point) -> Array:
    """ln x, or 0 at x = 0, where every power that it multiplies has the limit 0 or none."""
    return at(LOG, jnp.where(subnormals.is_zero(at.x), at.x.dtype.type(1), at.x))


def _lowered(at: Point, by: Array | float) -> tuple[Array, Array]:
    """The exponent less 0 or 1, and the rest. Rounding the difference could change its parity."""
    e = at.operands[1]
    rest = at.extras[0] if at.extras else jnp.zeros_like(e)
    large = abs(e) >= 2.0 ** bits.precision(e.dtype)
    return e - jnp.where(large, 0, by), rest - jnp.where(large, by, 0)


def _mixed(at: Point, t: Array) -> Array:
    e = at.operands[1]
    return t * (at(POW, at.x, *_lowered(at, 1.0)) * (1 + e.astype(t.dtype) * _logarithm(at)))


def _curvature(at: Point, t: Array) -> Array:
    e = at.operands[1]
    return t * (e.astype(t.dtype) * at(_BASE_SLOPE, at.x, *_lowered(at, (e != 0).astype(e.dtype))))


def _integer_pow(x: Array, n: Array) -> Array:
    """By squaring, wrapping on overflow. A negative power is cut towards zero."""
    result, square = jnp.ones_like(x), x
    for bit in range(jnp.iinfo(n.dtype).bits):
        result = jnp.where((n >> n.dtype.type(bit)) & n.dtype.type(1) != 0, result * square, result)
        square = square * square
    return jnp.where((n < 0) & (abs(x) != 1), jnp.zeros_like(x), result)


def _prepared(x: Any, e: Any) -> PreparedOperands:
    x, e = promotion.as_array("pow", x), promotion.as_array("pow", e)
    with promotion.keeping_64_bits(x, e):
        if "c" in (x.dtype.kind, e.dtype.kind):
            raise TypeError("pow takes real input; jnp.power takes complex input too")
        inexact = jnp.issubdtype(x.dtype, jnp.floating)
        if not jnp.issubdtype(e.dtype, jnp.integer) or not (inexact or jax.typeof(e).weak_type):
            dtype, weak = promotion.common_type([x, e])
            return PreparedOperands([v.astype(promotion.to_numeric(dtype)) for v in (x, e)], weak)
        # An integer exponent leaves the base's type alone, and is not rounded to it.
        weak = jax.typeof(x).weak_type
        if not inexact:
            return PreparedOperands([x.astype(promotion.to_numeric(x.dtype)), e], weak)
        real = np.dtype(np.float64 if x.dtype == np.float64 else np.float32)
        x, precision = x.astype(x.dtype), bits.precision(real)
        if jnp.iinfo(e.dtype).bits <= precision:
            return PreparedOperands([x, e.astype(real)], weak)
        rest = jnp.where(abs(e.astype(real)) < 2.0**precision, 0, e & e.dtype.type(2**11 - 1))
        return PreparedOperands([x, (e - rest).astype(real), rest.astype(real)], weak)


_NEAR_ONE = "(abs(x) < 0.125) & (abs(a) < inf)"  # 1 to an infinite power is 1.
POW: Operator = Operator(
    name="pow",
    formula=_pow,
    edges=_pow_edges,
    integer_formula=_integer_pow,
    prepare=_prepared,
    partials=(lambda at, t: t * at(_BASE_SLOPE), lambda at, t: t * at(_EXPONENT_SLOPE)),
    ties=True,
    exceptions={methods.CPU_NARROW: TWO_NARROW_IN_F64},
    typical=(0, 10),
    domain=(0.0, math.inf),
    bounds=modes.NARROW_PAIRS,
    promote=promotion.to_numeric,
    stands_for=lax.pow_p,
    rules=(
        Rule("(1 + x) ** a", "exp(a * log1p(x))", where=_NEAR_ONE),
        Rule("(1 + x) ** a - 1", "exp(a * log1p(x)) - 1", where=_NEAR_ONE),
    ),
)
_BASE_SLOPE: Function = Function(
    name="pow_base_slope",
    formula=_base_slope,
    edges=_base_slope_edges,
    partials=(_curvature, _mixed),
)
_EXPONENT_SLOPE: Function = Function(
    name="pow_exponent_slope",
    formula=_exponent_slope,
    edges=_exponent_slope_edges,
    partials=(_mixed, lambda at, t: t * (at.y * _logarithm(at))),
)


@public(POW)
def pow(x: ArrayLike, y: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """`x` to the power `y`, broadcasting. Integers give an exact integer, which wraps."""
    if isinstance(y, int | np.integer) and not isinstance(y, bool):
        y = int(y)  # Weakly typed, as `jnp.power` takes any constant integer.
        if y < 0 and jnp.isdtype(jnp.result_type(x), ("bool", "integral")):
            raise TypeError(f"pow cannot raise integers to the negative power {y}; use floats")
    return call(POW, mode, soc, x, y)
