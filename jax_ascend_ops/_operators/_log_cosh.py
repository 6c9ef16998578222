"""log_cosh: a polynomial in a² below 1, and beyond that a - ln 2 + ln(1 + e^-2a)."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, constants, exponential
from jax_ascend_ops._arithmetic.fits import SHORTEST_DOUBLE_FIT, Fit
from jax_ascend_ops._arithmetic.numbers import Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator, Rule
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._tanh import TANH

_BOWL = Fit("log_cosh", "log(cosh(x))/x^2", 1.0, None, "1/2", slack_by_grade=SHORTEST_DOUBLE_FIT)
_TAIL = Fit("log_cosh_tail", "log1p(x)/x", 0.1354, 0.0, slack=1, slack_by_grade=SHORTEST_DOUBLE_FIT)
_STRAIGHT = 22.0  # From here on, e^-2a is lost even in float64.


def _log_cosh(arithmetic: Arithmetic, a: Array) -> Scaled:
    arithmetic, precision, near = arithmetic.with_estrin(), bits.precision(a.dtype), a < 1
    # a² / 2 can be a tie. A floor on the polynomial's argument keeps the result just below it.
    floored = arithmetic.exactly(bits.at_least(a, 2.0 ** -(3 * precision // 4)))
    lift = 1.0 if arithmetic.widened else 2.0**precision  # So that no low part underflows.
    raised = arithmetic.exactly(a * lift)
    bowl = raised * raised * arithmetic.polynomial(_BOWL, floored * floored)

    mantissa, power = exponential.exp(
        arithmetic, arithmetic.exactly(-2 * bits.at_most(a, _STRAIGHT))
    )
    e = mantissa.scaled(power.value)
    line = arithmetic.exactly(a) - constants.LN2 + arithmetic.odd_polynomial(_TAIL, e, e)
    return Scaled(
        bowl.where(near, line), [] if lift == 1 else [arithmetic.either(near, lift**-2, 1)]
    )


def _edges(y: Array, a: Array) -> Array:
    """A subnormal result would be rounded twice, so it is zero on every device."""
    return jnp.where(a == np.inf, a, jnp.where(y < jnp.finfo(y.dtype).smallest_normal, 0, y))


LOG_COSH = Operator(
    name="log_cosh",
    formula=_log_cosh,
    edges=_edges,
    partials=(lambda at, t: t * at(TANH),),
    symmetry="even",
    exceptions=methods.FAST_EVERYWHERE,
    typical=(-10, 10),
    rules=(
        Rule("log(cosh(x))"),
        Rule("log(1 - tanh(x) ** 2)", "-2 * log_cosh(x)"),
    ),
)


@public(LOG_COSH)
def log_cosh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """log(cosh(x)), which neither overflows for a large `x` nor cancels for a small one."""
    return call(LOG_COSH, mode, soc, x)
