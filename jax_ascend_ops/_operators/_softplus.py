"""softplus and log_sigmoid: max(x, 0) + log(1 + e), where e = e^-|x| needs no reduction."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, exponential, logistic
from jax_ascend_ops._arithmetic.fits import SHORTEST_DOUBLE_FIT, Fit
from jax_ascend_ops._arithmetic.numbers import Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator, Underflow
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._sigmoid import SIGMOID

# About 1/2, where the terms fall off fastest. Over e, so that the tail keeps its accuracy.
_LOG1P = Fit(
    "softplus", "log(3/2+x)/(1/2+x)", 0.5001, -0.5, None, slack_by_grade=SHORTEST_DOUBLE_FIT
)


def _softplus(arithmetic: Arithmetic, x: Array) -> Scaled:
    x = logistic.in_range(x)
    mantissa, power = exponential.exp(arithmetic, arithmetic.exactly(-abs(x)))
    centred = arithmetic.constant(-0.5).plus_smaller(mantissa.scaled(power.value))
    bend = mantissa * arithmetic.polynomial(_LOG1P, centred)
    rising = x > 0
    line = arithmetic.exactly(bits.at_least(x, 0.0))
    return power.times(line + bend.scaled(jnp.where(rising, power.value, 1.0)), unless=rising)


def _log_sigmoid(arithmetic: Arithmetic, x: Array) -> Scaled:
    opposite = _softplus(arithmetic, -x)
    return Scaled(-opposite.mantissa, opposite.factors)


def _far_left(y: Array, x: Array) -> Array:
    return jnp.where(x < -logistic.SATURATED, x, y)


SOFTPLUS = Operator(
    name="softplus",
    formula=_softplus,
    edges=logistic.far_edge,
    underflow=Underflow(edges=logistic.far_edge, where=exponential.underflows),
    partials=(lambda at, t: t * at(SIGMOID),),
    exceptions=methods.FAST_EVERYWHERE,
    correct_rounding=CorrectRounding({"exp": 11, "softplus": 18}),
    typical=(-10, 10),
)
LOG_SIGMOID = Operator(
    name="log_sigmoid",
    formula=_log_sigmoid,
    edges=_far_left,
    underflow=Underflow(True, _far_left, lambda x: exponential.underflows(-x)),
    partials=(lambda at, t: t * at(SIGMOID, -at.x),),
    exceptions=methods.FAST_EVERYWHERE,
    correct_rounding=CorrectRounding({"exp": 11, "softplus": 18}),
    typical=(-10, 10),
)


@public(SOFTPLUS)
def softplus(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """log(1 + e^x), rounded once."""
    return call(SOFTPLUS, mode, soc, x)


@public(LOG_SIGMOID)
def log_sigmoid(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """log(sigmoid(x)), rounded once."""
    return call(LOG_SIGMOID, mode, soc, x)
