"""cbrt and rsqrt, which need no division and no square root, as a GPU only approximates those.

The bits of a give a guess r at its inverse nth root. With e = 1 - a · r^n, the true one is
r · (1 - e)^(-1/n), and a few terms of the binomial series finish any power of it.
"""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, compiler, subnormals
from jax_ascend_ops._arithmetic.numbers import Number, Plain, Scaled
from jax_ascend_ops._arithmetic.precisions import F32_IN_PAIRS, Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point
from jax_ascend_ops._core.derivatives import has_short_range, in_float32, times
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode

# A float's bits, read as its base-2 logarithm, are up to this much too low.
_SAG = 1 - (1 + math.log(math.log(2))) / math.log(2)


def _binomial(e: Array, power: Fraction, terms: int) -> Array:
    """(1 - e)^-power - 1."""
    series = [power]
    for k in range(1, terms):
        series.append(series[-1] * (power + k) / (k + 1))
    first, *others = (e.dtype.type(term) for term in reversed(series))
    return e * functools.reduce(lambda total, term: total * e + term, others, first)


def _share(word: Array, n: int) -> Array:
    """About half or a third of a word. A third is 1/4 + 1/16 + 1/64 + ..."""
    if n == 2:
        return word >> bits.word(word, 1)
    word = word >> bits.word(word, 2)
    for shift in (2, 4, 8, 16)[: 2 + word.dtype.itemsize // 4]:
        word = word + (word >> bits.word(word, shift))
    return word


class _Root(NamedTuple):
    """r, a · r^(n - 1) and e, for an `a` that is 2^(n · lift) times the argument where `low`."""

    r: Number
    rest: Number
    e: Array
    low: Array
    lift: int


def _root(arithmetic: Arithmetic, x: Array, n: int) -> _Root:
    info, lift = jnp.finfo(x.dtype), bits.precision(x.dtype)
    a, low = subnormals.lifted(x, n * lift)
    start = round((1 + 1 / n) * (info.maxexp - 1 - _SAG / 2) * 2**info.nmant)
    r = bits.from_bits(bits.word(a, start) - _share(bits.to_bits(a), n), a.dtype)
    # This takes e from below 1/7 to below 2^-12.
    r = r + r * _binomial(1 - math.prod([r] * n, start=a), Fraction(1, n), 3)
    inverse = arithmetic.exactly(compiler.opaque(r))
    rest = arithmetic.exactly(compiler.opaque(a)) * inverse
    rest = rest * inverse if n == 3 else rest
    return _Root(inverse, rest, (1 - rest * inverse).value, low, lift)


def _finished(
    arithmetic: Arithmetic, y: Number, root: _Root, power: Fraction, lifts: int
) -> Scaled:
    terms = 4 if arithmetic.dtype == np.float64 else 2
    mantissa = y.plus_tail(y.value * _binomial(root.e, power, terms))
    return Scaled(mantissa, [arithmetic.either(root.low, 2.0 ** (lifts * root.lift), 1)])


def _cbrt(arithmetic: Arithmetic, a: Array) -> Scaled:
    root = _root(arithmetic, a, 3)
    return _finished(arithmetic, root.rest, root, Fraction(2, 3), -1)


def _cbrt_slope(arithmetic: Arithmetic, a: Array) -> Scaled:
    root = _root(arithmetic, a, 3)
    return _finished(arithmetic, root.r * root.r * Fraction(1, 3), root, Fraction(2, 3), 2)


def _rsqrt(arithmetic: Arithmetic, x: Array) -> Scaled:
    root = _root(arithmetic, x, 2)
    return _finished(arithmetic, root.r, root, Fraction(1, 2), 1)


def _divided_rsqrt(arithmetic: Arithmetic, x: Array) -> Scaled:
    """A CPU's square root and division are a quicker first guess, which one term then finishes."""
    lift = bits.precision(x.dtype)
    a, low = subnormals.lifted(bits.magnitude(x), 2 * lift)
    r = compiler.divide(1, compiler.sqrt(bits.flip(a, bits.sign_bit(x))))
    guess = arithmetic.exactly(r)
    high, rest = (arithmetic.exactly(compiler.opaque(a)) * guess * guess).parts
    assert rest is not None
    y = r + 0.5 * r * (compiler.opaque(1 - high) - rest)
    # At zero and infinity the correction is NaN, and the guess is right as it is.
    return Scaled(Plain(jnp.where(y > 0, y, r)), [arithmetic.either(low, 2.0**lift, 1)])


def _with_pole(y: Array, a: Array) -> Array:
    return jnp.where(subnormals.is_zero(a), np.inf, jnp.where(a == np.inf, 0, y))


def _rsqrt_edges(y: Array, x: Array) -> Array:
    y = bits.nan_where(bits.is_negative(x), jnp.where(x == np.inf, 0, y))
    return jnp.where(subnormals.is_zero(x), bits.flip(x.dtype.type(np.inf), bits.sign_bit(x)), y)


def _rsqrt_partial(at: Point, t: Array) -> Array:
    if has_short_range(t):
        return (in_float32(t) * (-0.5 * in_float32(at.y) / in_float32(at.x))).astype(t.dtype)
    return t * (times(-0.5, at.y) / at.x)


CBRT = Operator(
    name="cbrt",
    formula=_cbrt,
    edges=lambda y, a: jnp.where(a == np.inf, a, y),
    partials=(lambda at, t: t * at(_CBRT_SLOPE),),
    symmetry="odd",
    exceptions=methods.FAST_EVERYWHERE | methods.ROUNDED_BY_DEFAULT,
    correct_rounding=CorrectRounding({}),
    typical=(-100, 100),
    stands_for=lax.cbrt_p,
)
_CBRT_SLOPE: Function = Function(
    name="cbrt_slope",
    formula=_cbrt_slope,
    edges=_with_pole,
    partials=(lambda at, t: t * (times(-2, at.y) * (at.y / at(CBRT))),),
    symmetry="even",
    exceptions=methods.FAST_EVERYWHERE,
)
RSQRT = Operator(
    name="rsqrt",
    formula=_rsqrt,
    edges=_rsqrt_edges,
    partials=(_rsqrt_partial,),
    exceptions={methods.CPU_FLOAT32: methods.Method(F32_IN_PAIRS, _divided_rsqrt, lambda y, x: y)}
    | methods.FAST_EVERYWHERE,
    correct_rounding=CorrectRounding({}),
    typical=(0, 100),
    domain=(0.0, math.inf),
    poles=(0.0,),
    stands_for=lax.rsqrt_p,
)


@public(CBRT)
def cbrt(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The real cube root of `x`."""
    return call(CBRT, mode, soc, x)


@public(RSQRT)
def rsqrt(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """1 / √x, rounded once."""
    return call(RSQRT, mode, soc, x)
