"""softplus, log_sigmoid and logaddexp: the larger term, plus log(1 + e).

There e is the exponential of minus the terms' distance. It is at most 1, so needs no reduction.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, exponential, logistic
from jax_ascend_ops._arithmetic.fits import EVERY_GRADE, SHORTEST_DOUBLE_FIT, Fit
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import TWO_NARROW_IN_F64, Arithmetic
from jax_ascend_ops._core import methods, modes
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule, Underflow
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._sigmoid import SIGMOID

# The polynomial is centred on e = 1/2, where its terms fall off fastest. The function that it fits
# is log(1 + e) / e, so that the tail keeps its relative accuracy.
_LOG1P = Fit(
    "softplus",
    "log(3/2+x)/(1/2+x)",
    0.5001,
    -0.5,
    None,
    EVERY_GRADE,
    slack_by_grade=SHORTEST_DOUBLE_FIT,
)


def _bend(arithmetic: Arithmetic, g: Number) -> tuple[Number, exponential.Power]:
    """log(1 + e^g) for g ≤ 0, as a mantissa and a power of two."""
    mantissa, power = exponential.exp(arithmetic, g)
    centred = arithmetic.constant(-0.5).plus_smaller(mantissa.scaled(power.value))
    return mantissa * arithmetic.polynomial(_LOG1P, centred), power


def _softplus(arithmetic: Arithmetic, x: Array) -> Scaled:
    x = logistic.in_range(x)
    bend, power = _bend(arithmetic, arithmetic.exactly(-abs(x)))
    rising = x > 0
    line = arithmetic.exactly(bits.at_least(x, 0.0))
    return power.times(line + bend.scaled(jnp.where(rising, power.value, 1.0)), unless=rising)


def _log_sigmoid(arithmetic: Arithmetic, x: Array) -> Scaled:
    opposite = _softplus(arithmetic, -x)
    return Scaled(-opposite.mantissa, opposite.factors)


def _far_left(y: Array, x: Array) -> Array:
    return jnp.where(x < -logistic.SATURATED, x, y)


def _distance(arithmetic: Arithmetic, a: Array, b: Array) -> Number:
    """a - b, unrounded, within the range of `Logistic`. Equal infinities are no distance apart."""
    rough = jnp.where(a == b, 0, a - b)
    kept = logistic.in_range(rough)
    exact = arithmetic.exactly(a) - arithmetic.exactly(b)
    return exact.where((kept == rough) & (a != b), arithmetic.exactly(kept))


def _logaddexp(arithmetic: Arithmetic, a: Array, b: Array) -> Number:
    arithmetic, top = arithmetic.extended(), jnp.maximum(a, b)
    gap, far = (
        arithmetic.exactly(jnp.where(a < b, a, b)) - arithmetic.exactly(top),
        exponential.far(a),
    )
    bend, power = _bend(arithmetic, gap.where(gap.value > -far, arithmetic.constant(-far)))
    return arithmetic.exactly(top) + bend.normalized().scaled(power.value)


def _logaddexp_edges(y: Array, a: Array, b: Array) -> Array:
    top = jnp.maximum(a, b)
    return jnp.where(jnp.isinf(top), top, y)


def _share(arithmetic: Arithmetic, a: Array, b: Array) -> Scaled:
    """e^a / (e^a + e^b)."""
    sigmoid = logistic.Logistic(arithmetic, _distance(arithmetic, a, b))
    return sigmoid.power.times(sigmoid.share)


def _other_share(at: Point) -> Array:
    return at(_SHARE, *at.operands[::-1])


# As written, these have two kinks at 0, whose slopes do not cancel. Each half of the stable form is
# the whole function, and its terms have one sign for any label from 0 to 1.
_CROSS_ENTROPY = "softplus(where(x > 0, -x, x)) + x * where(x > 0, 1 - label, -label)"
_CROSS_ENTROPIES = [
    Rule(f"{relu}{product} + {bend}", _CROSS_ENTROPY if product else "")
    for relu in ("maximum(x, 0)", "jax.nn.relu(x)")
    for product in (" - x * label", "")
    for bend in ("log(1 + exp(-abs(x)))", "jax.nn.softplus(-abs(x))")
]

SOFTPLUS = Operator(
    name="softplus",
    formula=_softplus,
    edges=logistic.far_edge,
    underflow=Underflow(edges=logistic.far_edge, where=exponential.underflows),
    partials=(lambda at, t: t * at(SIGMOID),),
    exceptions=methods.FAST_EVERYWHERE,
    correct_rounding=CorrectRounding({"exp": 11, "softplus": 18}),
    typical=(-10, 10),
    rules=(
        Rule("log(1 + exp(x))"),
        Rule("jax.nn.softplus(x)"),
        *_CROSS_ENTROPIES,
    ),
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
    rules=(
        Rule("log(sigmoid(x))"),
        Rule("log(1 - sigmoid(x))", "log_sigmoid(-x)"),
        Rule("jax.nn.log_sigmoid(x)"),
    ),
)
LOGADDEXP = Operator(
    name="logaddexp",
    formula=_logaddexp,
    edges=_logaddexp_edges,
    partials=(lambda at, t: t * at(_SHARE), lambda at, t: t * _other_share(at)),
    exceptions={methods.CPU_NARROW: TWO_NARROW_IN_F64},
    typical=(-10, 10),
    cancels="anywhere",
    bounds=(*modes.NARROW_PAIRS, *modes.STATISTICAL),
    rules=(
        Rule("log(exp(a) + exp(b))"),
        Rule("jax.numpy.logaddexp(a, b)"),
    ),
)
_SHARE: Function = Function(
    name="logaddexp_slope",
    formula=_share,
    partials=(
        lambda at, t: t * (at.y * _other_share(at)),
        lambda at, t: t * -(at.y * _other_share(at)),
    ),
)


@public(LOGADDEXP)
def logaddexp(
    a: ArrayLike, b: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None
) -> Array:
    """log(e^a + e^b), rounded once, broadcasting."""
    return call(LOGADDEXP, mode, soc, a, b)


@public(SOFTPLUS)
def softplus(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """log(1 + e^x), rounded once."""
    return call(SOFTPLUS, mode, soc, x)


@public(LOG_SIGMOID)
def log_sigmoid(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """log(sigmoid(x)), rounded once."""
    return call(LOG_SIGMOID, mode, soc, x)
