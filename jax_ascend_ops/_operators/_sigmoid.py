"""sigmoid and silu, with slopes that stay accurate in both tails."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import exponential, logistic
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule, Underflow
from jax_ascend_ops._core.derivatives import finite, times
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._tanh import TANH


def _logistic(arithmetic: Arithmetic, x: Array) -> logistic.Logistic:
    return logistic.Logistic(arithmetic, arithmetic.exactly(logistic.in_range(x)))


def _sigmoid(arithmetic: Arithmetic, x: Array) -> Scaled:
    parts = _logistic(arithmetic, x)
    return parts.power.times(parts.share)


def _rounded_sigmoid(arithmetic: Arithmetic, x: Array) -> Number:
    y = _sigmoid(arithmetic, x)
    # 1/2 + x/4 is often a tie, and the series' next term is too small to break it. A slightly
    # flatter line breaks it in the right direction.
    line = arithmetic.exactly(x) * (0.25 - 2.0**-28) + 0.5
    return line.where(abs(x) <= 2.0**-11, arithmetic.exactly(y.value))


def _silu(arithmetic: Arithmetic, x: Array) -> Number | Scaled:
    return logistic.gated(arithmetic, _logistic(arithmetic, x).times(logistic.in_range(x)), x)


def _silu_slope(arithmetic: Arithmetic, x: Array) -> Scaled:
    return _logistic(arithmetic, x).gated_slope(arithmetic.exactly(logistic.in_range(x)))


def _silu_curvature(at: Point, t: Array) -> Array:
    x = finite(at.x)
    return t * (at(_SIGMOID_SLOPE) * (2 - x * at(TANH, times(0.5, x))))


def scaled_sigmoid(a: Array, x: Array, sigmoid: Callable[[Array], Array]) -> Array:
    """a · sigmoid(x), for `stabilize`.

    Where the sigmoid alone would underflow, its argument is increased, and the product is scaled
    down to make up for that.
    """
    if x.dtype == jnp.float16 or x.dtype.itemsize < 2:
        return scaled_sigmoid(a.astype("float32"), x.astype("float32"), sigmoid).astype(x.dtype)
    step = int(jnp.finfo(x.dtype).maxexp) // 4
    low = x < -2 * step  # From here down, the sigmoid is e^x even after the step.
    y = a * sigmoid(jnp.where(low, x + step, x))
    return jnp.where(low, y * math.exp(-step), y)


def share_of_first(a: Array, b: Array, sigmoid: Callable[[Array], Array]) -> Array:
    """sigmoid(a - b), for `stabilize`. The rounding error of the difference is made up for."""
    if a.dtype.itemsize < 4:
        return sigmoid(a.astype("float32") - b.astype("float32")).astype(a.dtype)
    y, (a, b) = sigmoid(a - b), lax.stop_gradient((a, b))
    # Each select hides a step from XLA's simplifier. A cast of bits would too, but under
    # `wide=True` it would round the step, and the error would be one that was never made.
    gap = finite(a - b)
    part = finite(gap - a)
    lost = (a - finite(gap - part)) - (b + part)
    lost = jnp.where(abs(lost) < 1, lost, 0)
    return y * (1 + (lost - lost * y))


SIGMOID = Operator(
    name="sigmoid",
    formula=_sigmoid,
    underflow=Underflow(where=exponential.underflows),
    partials=(lambda at, t: t * at(_SIGMOID_SLOPE),),
    exceptions=methods.FAST_WITH_EXACT_DIVISION,
    correct_rounding=CorrectRounding({"exp": 11}, _rounded_sigmoid),
    typical=(-10, 10),
    peak=1.0,
    stands_for=lax.logistic_p,
    slope_from_result=lambda at, t: t * (at.y * (1 - at.y)),
    rules=(
        Rule("1 / (1 + exp(-x))"),
        Rule("exp(x) / (1 + exp(x))"),
        Rule("a / (1 + exp(-x))", "scaled_sigmoid(a, x, sigmoid)", (scaled_sigmoid,)),
        Rule("a * exp(x) / (1 + exp(x))", "a * sigmoid(x)"),  # As in the slope of a softplus.
        Rule("1 - sigmoid(x)", "sigmoid(-x)"),
        Rule("exp(a) / (exp(a) + exp(b))", "share_of_first(a, b, sigmoid)", (share_of_first,)),
    ),
)
_SIGMOID_SLOPE: Function = Function(
    name="sigmoid_slope",
    formula=lambda arithmetic, a: _logistic(arithmetic, -a).slope(),
    partials=(lambda at, t: t * -(at.y * at(TANH, times(0.5, at.x))),),
    symmetry="even",
    exceptions=methods.FAST_EVERYWHERE,
)
SILU = Operator(
    name="silu",
    formula=_silu,
    edges=logistic.gated_edges,
    underflow=Underflow(signed=True, edges=logistic.far_edge),
    partials=(lambda at, t: t * at(_SILU_SLOPE),),
    exceptions=methods.FAST_WITH_EXACT_DIVISION,
    correct_rounding=CorrectRounding({"exp": 11}),
    typical=(-10, 10),
    rules=(
        Rule("x * sigmoid(x)"),
        Rule("x / (1 + exp(-x))"),
        Rule("x * exp(x) / (1 + exp(x))"),
    ),
)
_SILU_SLOPE: Function = Function(
    name="silu_slope",
    formula=_silu_slope,
    partials=(_silu_curvature,),
    exceptions=methods.FAST_EVERYWHERE,
)


@public(SIGMOID)
def sigmoid(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """1 / (1 + e^-x). Its derivative stays accurate in both tails."""
    return call(SIGMOID, mode, soc, x)


@public(SILU)
def silu(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """x · sigmoid(x), rounded once."""
    return call(SILU, mode, soc, x)
