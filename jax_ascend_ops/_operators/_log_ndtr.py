"""log_ndtr: -x²/2 and the logarithm of a slowly varying factor, or ln(1 - tail) on the right."""

from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, constants, gaussian, logarithm
from jax_ascend_ops._arithmetic.numbers import Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import derivatives, modes
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Point, Rule
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode

_ROOT_HALF = constants.root(Fraction(1, 2))
_SMALL_TAIL = 0.55  # From here on, the area to the right is below 1 - √½.
_DEPTH = 10  # The depth of the continued fraction in `_curvature`.


class _Area:
    """The normal distribution's area to the left of x; for x < 0, that over e^(-x²/2).

    Attributes:
      a: |x|, held a little beyond where its square overflows.
      tail: The area beyond |x|, over the bell's power of two.
    """

    def __init__(self, arithmetic: Arithmetic, x: Array) -> None:
        self.a = bits.at_most(abs(x), 2.0 ** (jnp.finfo(x.dtype).maxexp // 2 + 1))
        self.bell = gaussian.Bell(arithmetic, x, 2)
        ratio = self.bell.unlimited_tail_ratio(self.a) * _ROOT_HALF
        self.tail = self.bell.mantissa * ratio
        self.left = ratio.where(x < 0, 1 - self.tail.scaled(self.bell.power.value))


def _log_ndtr(arithmetic: Arithmetic, x: Array) -> Scaled:
    arithmetic = arithmetic.with_estrin()
    area = _Area(arithmetic, x)
    factor, k = logarithm.separated(arithmetic, area.left.normalized())
    a = arithmetic.exactly(jnp.where(x < 0, area.a, 0))
    return logarithm.of_complement(
        area.tail, area.bell.power, x < _SMALL_TAIL, factor - 1, k, a.scaled(-0.5) * a
    )


def _edges(y: Array, x: Array) -> Array:
    """Gives -∞ far to the left, where the pair has overflowed and so become NaN."""
    return jnp.where(jnp.isnan(y) & (x < 0), -np.inf, y)


def _slope(arithmetic: Arithmetic, x: Array) -> Scaled:
    area = _Area(arithmetic, x)
    height = arithmetic.constant(1).where(x < 0, area.bell.mantissa)
    return area.bell.power.times(height * constants.root(1 / (2 * constants.PI)) / area.left, x < 0)


def _curvature(at: Point) -> Array:
    """-y · (x + y). Far to the left that sum cancels, and Laplace's continued fraction gives it."""
    precision = bits.precision(at.x.dtype)
    far = at.x < -(2.0 ** (precision / 12))
    a = jnp.where(far, -at.x, 4)
    fraction = a
    for n in range(_DEPTH, 1, -1):
        fraction = a + n / fraction
    curvature = -at.y * jnp.where(far, 1 / fraction, derivatives.finite(at.x) + at.y)
    return jnp.where(at.x == -np.inf, -1, curvature)


LOG_NDTR = Operator(
    name="log_ndtr",
    formula=_log_ndtr,
    edges=_edges,
    partials=(lambda at, t: t * at(_SLOPE),),
    typical=(-10, 10),
    bounds=modes.STATISTICAL,
    rules=(Rule("jax.scipy.special.log_ndtr(x)"),),
)
_SLOPE: Function = Function(
    name="log_ndtr_slope",
    formula=_slope,
    edges=lambda y, x: jnp.where(x < -(2.0 ** bits.precision(x.dtype)), -x, y),
    partials=(lambda at, t: t * _curvature(at),),
)


@public(LOG_NDTR)
def log_ndtr(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The logarithm of the standard normal distribution function, accurate in both tails."""
    return call(LOG_NDTR, mode, soc, x)
