"""erfinv: a times one polynomial in 1 / (w + c), where w = -ln(1 - a²)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, logarithm, subnormals
from jax_ascend_ops._arithmetic.fits import SHORTEST_DOUBLE_FIT, Fit
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import derivatives
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Underflow
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode


class _Range(NamedTuple):
    """For one type: polynomials in centre - pivot / (w + pivot), for value and slope."""

    pivot: float
    centre: float
    value: Fit
    slope: Fit


def _range(suffix: str, pivot: float, centre: float, reach: float, *grades: str) -> _Range:
    def argument(m: Any, t: Any) -> Any:
        return m.sqrt(-m.expm1(pivot - pivot / (centre - t)))

    def value(m: Any, t: Any) -> Any:
        return m.erfinv(a := argument(m, t)) / a

    def slope(m: Any, t: Any) -> Any:
        return m.sqrt(m.pi) / 2 * m.exp(m.erfinv(a := argument(m, t)) ** 2) * (1 - a * a)

    span = reach, centre - 1, None, grades
    return _Range(
        pivot,
        centre,
        Fit(f"erfinv{suffix}", value, *span, slack_by_grade=SHORTEST_DOUBLE_FIT),
        Fit(f"erfinv_slope{suffix}", slope, *span, slack=2, slack_by_grade={"double": 14}),
    )


# Each reaches as far as w does at the last float below 1.
_RANGES = {
    np.dtype(np.float32): _range("", 10.0, 0.6875, 0.3025, "single_pair", "half", "double"),
    np.dtype(np.float64): _range("_far", 12.0, 0.625, 0.3755, "double_pair"),
}


def _variable(arithmetic: Arithmetic, a: Array) -> tuple[Number, Number]:
    """The polynomials' variable, and 1 - a²."""
    pivot, centre, *_ = _RANGES[a.dtype]
    one, number = arithmetic.constant(1), arithmetic.exactly(a)
    complement = one.plus_smaller(-number) * one.plus_smaller(number)
    return centre - pivot / (pivot - logarithm.log(arithmetic, complement, None)), complement


def _erfinv(arithmetic: Arithmetic, a: Array) -> Scaled:
    arithmetic, lift = arithmetic.with_tail_share(1 / 16).with_estrin(), 2 * bits.precision(a.dtype)
    raised, low = subnormals.lifted(a, lift)
    t, _ = _variable(arithmetic, a)
    y = arithmetic.odd_polynomial(_RANGES[a.dtype].value, arithmetic.exactly(raised), t)
    return Scaled(y, [arithmetic.either(low, 2.0**-lift, 1)])


def _slope(arithmetic: Arithmetic, a: Array) -> Number:
    t, complement = _variable(arithmetic, a)
    return arithmetic.polynomial(_RANGES[a.dtype].slope, t) / complement


def _edges(y: Array, a: Array) -> Array:
    return jnp.where(a < 1, y, jnp.where(a == 1, y.dtype.type(np.inf), np.nan))


ERFINV = Operator(
    name="erfinv",
    formula=_erfinv,
    edges=_edges,
    underflow=Underflow(edges=_edges),
    partials=(lambda at, t: t * at(_SLOPE),),
    symmetry="odd",
    correct_rounding=CorrectRounding({"atanh": 9, "erfinv": 28}),
    typical=(-1, 1),
    domain=(-1.0, 1.0),
    poles=(-1.0, 1.0),
    stands_for=lax.erf_inv_p,
)
_SLOPE: Function = Function(
    name="erfinv_slope",
    formula=_slope,
    edges=_edges,
    partials=(lambda at, t: t * derivatives.times(2, at(ERFINV) * at.y * at.y),),
    symmetry="even",
)


@public(ERFINV)
def erfinv(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The inverse of `erf`: infinite at ±1, and NaN beyond."""
    return call(ERFINV, mode, soc, x)
