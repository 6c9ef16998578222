"""log, log2 and log1p: take out a power of two, and approximate the logarithm of the rest."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, constants, logarithm, short_formulas, subnormals
from jax_ascend_ops._arithmetic.fits import Fit
from jax_ascend_ops._arithmetic.numbers import Number, Plain, Scaled, Summed
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule
from jax_ascend_ops._core.derivatives import has_short_range, in_float32, quotient, times
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._core.narrow import ShortFormula

_LOG2 = Fit("log2", "log1p(x)/x/log(2)", constant_term=None, **logarithm.NEAR_ONE)  # type: ignore[arg-type]
_LOG2_QUOTIENT = Fit("log2_quotient", "2*atanh(x/2)/x/log(2)", 0.3432, None, None, ())

# Takes f and k, and gives k · ln 2 + ln(1 + f).
_Join = Callable[[Arithmetic, Number, Array], Number | Summed]


def _rounded_join(arithmetic: Arithmetic, f: Number, k: Array) -> Summed:
    return logarithm.summed(arithmetic, logarithm.quotient(f), k)


def _log(arithmetic: Arithmetic, x: Array, join: _Join = logarithm.joined) -> Number | Summed:
    f, k = logarithm.split(bits.magnitude(x))
    return join(arithmetic, arithmetic.exactly(f), k)


def _log2(arithmetic: Arithmetic, x: Array) -> Number:
    f, k = map(arithmetic.exactly, logarithm.split(bits.magnitude(x)))
    return k.plus_smaller(arithmetic.odd_polynomial(_LOG2, f, f))


def _rounded_log2(arithmetic: Arithmetic, x: Array) -> Summed:
    f, k = map(arithmetic.exactly, logarithm.split(bits.magnitude(x)))
    rest = arithmetic.odd_polynomial(_LOG2_QUOTIENT, logarithm.quotient(f))
    return Summed(k.value, rest.value)


def _edges(y: Array, x: Array) -> Array:
    """Gives a logarithm its results at zero, infinity, NaN and negative arguments.

    Read as unsigned integers, the negative numbers and NaN all lie above infinity.
    """
    word, infinity = bits.to_bits(x), bits.to_bits(np.asarray(np.inf, x.dtype))
    y = jnp.where(word >= infinity, bits.nan_where(word != infinity, x), y)
    return jnp.where(subnormals.is_zero(x), -np.inf, y)


def _fast_log(arithmetic: Arithmetic, x: Array) -> Number:
    f, whole = logarithm.quick_split(x)
    return arithmetic.exactly(whole) + logarithm.near_one(arithmetic, arithmetic.exactly(f))


def _log1p(arithmetic: Arithmetic, x: Array, join: _Join = logarithm.joined) -> Number | Summed:
    """With 1 + x = 2^k · (1 + f), f is x / 2^k + (2^-k - 1), so 1 + x itself is never rounded."""
    k = logarithm.exponent_bits(x + 1)
    share = bits.from_bits(bits.to_bits(x) - k, x.dtype)
    scale = bits.at_least(bits.from_bits(bits.to_bits(np.ones((), x.dtype)) - k, x.dtype), 0.0)
    # 2^-k - 1 rounds only where k is so large that the error is lost in k · ln 2.
    f = arithmetic.exactly(arithmetic.widen(scale) - 1).plus_smaller(arithmetic.exactly(share))
    return join(arithmetic, f, logarithm.as_float(k, x.dtype))


def _log1p_edges(y: Array, x: Array) -> Array:
    special = jnp.where(x == -1, -np.inf, bits.nan_where(x < 0, x))
    return jnp.where((x > -1) & (x < np.inf), y, special)


def _reciprocal(numerator: Fraction, arithmetic: Arithmetic, a: Array) -> Scaled:
    """One plain division is accurate enough for a slope."""
    raised, low = subnormals.normalized(a)
    lift = 1 / jnp.finfo(a.dtype).smallest_normal
    return Scaled(Plain(float(numerator) / raised), [jnp.where(low, lift, a.dtype.type(1))])


def _partial(name: str, numerator: Fraction) -> Callable[[Point, Array, Array], Array]:
    """Gives t · numerator / x. As in JAX it is finite below zero, where a program may mask it."""
    slope = Function(
        name=name,
        formula=functools.partial(_reciprocal, numerator),
        partials=(lambda at, t: t * (times(-1 / float(numerator), at.y) * at.y),),
        symmetry="odd",
        exceptions=methods.NARROW_SLOPE_IN_FLOAT32,
    )

    def partial(at: Point, t: Array, x: Array) -> Array:
        if has_short_range(x):
            return (in_float32(t) * float(numerator) / in_float32(x)).astype(x.dtype)
        return t * at(slope, x)

    return partial


@jax.custom_jvp
def one_less_square(x: Array) -> Array:
    """1 - x², with no cancellation.

    It has its own derivative rule, because the product rule would give NaN where the slope is then
    multiplied by an infinite one, as at a logarithm's pole.
    """
    return (1 - x) * (1 + x)


one_less_square.defjvp(lambda xs, ts: (one_less_square(*xs), -2 * xs[0] * ts[0]))


def log_of_one_plus(y: Array, total: Array | None = None) -> Array:
    """log(1 + y), for a y whose rounding near -1 loses more than that of the sum, `total`, does.

    This is a formula for `stabilize`, which goes on to put its operators and its rules in.
    """
    total, low = 1 + y if total is None else total, y < -0.5
    return jnp.where(low, jnp.log(jnp.where(low, total, 1)), jnp.log1p(jnp.where(low, 0, y)))


_LOG_PARTIAL = _partial("log_slope", Fraction(1))
_LOG2_PARTIAL = _partial("log2_slope", 1 / constants.LN2)

LOG = Operator(
    name="log",
    formula=_log,
    edges=_edges,
    partials=(lambda at, t: _LOG_PARTIAL(at, t, at.x),),
    exceptions=methods.FAST_EVERYWHERE
    | methods.fast_float32(_fast_log, logarithm.quick_edges)
    | {
        methods.GPU_BFLOAT16: ShortFormula(
            functools.partial(short_formulas.log, subnormal=True), 5
        ),
        methods.FLOAT16: ShortFormula(functools.partial(short_formulas.log, subnormal=False), 6),
    },
    correct_rounding=CorrectRounding(
        {"log_quotient": 7}, functools.partial(_log, join=_rounded_join)
    ),
    typical=(0, 100),
    domain=(0.0, math.inf),
    poles=(0.0,),
    stands_for=lax.log_p,
    rules=(
        Rule("log(exp(x))", "x"),
        Rule("x * log(x)", "zeros_like(x)", where="x == 0"),
        Rule("(a * x) * log(x)", "a * zeros_like(x)", where="x == 0"),
        Rule("jax.nn.softmax(x) * jax.nn.log_softmax(x)", "zeros_like(x)", where="x == -inf"),
    ),
)
LOG2 = Operator(
    name="log2",
    formula=_log2,
    edges=_edges,
    partials=(lambda at, t: _LOG2_PARTIAL(at, t, at.x),),
    exceptions=methods.FAST_EVERYWHERE,
    correct_rounding=CorrectRounding({"log2_quotient": 7}, _rounded_log2),
    typical=(0, 100),
    domain=(0.0, math.inf),
    poles=(0.0,),
    stands_for=getattr(lax, "log2_p", None),  # Not in jax 0.10.
    rules=(
        Rule("log(x) / log(2)"),
        Rule("a * log(x) / log(2)", "a * log2(x)"),
        Rule("log(x) * (1 / log(2))"),
    ),
)
LOG1P = Operator(
    name="log1p",
    formula=_log1p,
    edges=_log1p_edges,
    partials=(lambda at, t: _LOG_PARTIAL(at, t, at.x + 1),),
    like_x=True,
    exceptions=methods.FAST_EVERYWHERE,
    correct_rounding=CorrectRounding(
        {"log_quotient": 7}, functools.partial(_log1p, join=_rounded_join)
    ),
    typical=(-1, 10),
    domain=(-1.0, math.inf),
    poles=(-1.0,),
    stands_for=lax.log1p_p,
    rules=(
        Rule("log(1 + x)"),
        Rule(
            "log(x + a) - log(x)",
            "log1p(quotient(a, x))",
            (quotient,),
            where="(x > 0) & (a > -0.5 * x) & (a < 1024 * x)",
        ),
        Rule("log(1 - cos(x))", "log_of_one_plus(-cos(x))", (log_of_one_plus,)),
        Rule("log(1 + erf(x))", "log_of_one_plus(erf(x))", (log_of_one_plus,)),
        Rule("log(1 - erf(x))", "log_of_one_plus(-erf(x))", (log_of_one_plus,)),
        Rule(
            "log(1 - x ** 2)",
            "log_of_one_plus(-x * x, one_less_square(x))",
            (log_of_one_plus, one_less_square),
        ),
    ),
)


@public(LOG)
def log(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The natural logarithm of `x`, subnormals included; NaN below zero."""
    return call(LOG, mode, soc, x)


@public(LOG2)
def log2(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The logarithm of `x` to base 2, exact at powers of two; NaN below zero."""
    return call(LOG2, mode, soc, x)


@public(LOG1P)
def log1p(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """log(1 + x), accurate near zero; NaN below -1."""
    return call(LOG1P, mode, soc, x)
