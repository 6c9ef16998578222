"""erfinv: a times one polynomial in 1 / (w + c), where w = -ln(1 - a²)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, constants, logarithm, subnormals
from jax_ascend_ops._arithmetic.fits import SHORTEST_DOUBLE_FIT, Fit, Rational
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import derivatives, methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Function, Operator, Underflow
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode


def _over_argument(m: Any, w: Any) -> Any:
    """erfinv(a) / a as a function of w, for the generator."""
    return m.erfinv(a := m.sqrt(-m.expm1(-w))) / a


class _Range(NamedTuple):
    """One type's polynomials for the value and the slope, in centre - pivot / (w + pivot)."""

    pivot: float
    centre: float
    value: Fit
    slope: Fit


def _range(suffix: str, pivot: float, centre: float, reach: float, *grades: str) -> _Range:
    def value(m: Any, t: Any) -> Any:
        return _over_argument(m, pivot / (centre - t) - pivot)

    def slope(m: Any, t: Any) -> Any:
        w = pivot / (centre - t) - pivot
        return m.sqrt(m.pi) / 2 * m.exp(-m.expm1(-w) * _over_argument(m, w) ** 2 - w)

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


_AT_ZERO = float(constants.root(constants.PI / 4))
_RISE = Rational(
    "erfinv_rational",
    lambda m, w: (_over_argument(m, w) - m.sqrt(m.pi) / 2) / w,
    lambda m, w: (w + 0.01) / _over_argument(m, w),
    (0, 16),
    (6, 7),
)


def _fast_erfinv(arithmetic: Arithmetic, a: Array) -> Number:
    """a · (√π / 2 + w · R(w)), in which only the smaller part has a quotient's errors."""
    f, whole = logarithm.quick_split((1 - a) * (1 + a), subnormal=False)
    w = -(whole + logarithm.near_one(arithmetic, arithmetic.exactly(f)).value)
    rise = arithmetic.rational(_RISE, w).value
    with jax.enable_x64(True):  # In float32 the last steps would pass 3.5 ULP, unless fused.
        a, w, rise = (x.astype(np.float64) for x in (a, w, rise))
        y = (a * (w * rise + _AT_ZERO)).astype(np.float32)
    return arithmetic.exactly(y)


def _variable(arithmetic: Arithmetic, a: Array) -> tuple[Number, Number]:
    """The polynomials' variable, and 1 - a²."""
    pivot, centre, *_ = _RANGES[a.dtype]
    one, number = arithmetic.constant(1), arithmetic.exactly(a)
    complement = one.plus_smaller(-number) * one.plus_smaller(number)
    return centre - pivot / (pivot - logarithm.log(arithmetic, complement, None)), complement


def _erfinv(arithmetic: Arithmetic, a: Array) -> Scaled:
    # Near zero, the terms of float64's long polynomial alternate, and fall off slowly.
    share = 1 / 128 if a.dtype == np.float64 else 1 / 16
    arithmetic, lift = arithmetic.with_tail_share(share).with_estrin(), 2 * bits.precision(a.dtype)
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
    exceptions=methods.fast_float32(_fast_erfinv),
    correct_rounding=CorrectRounding(
        {"atanh": 9, "erfinv": 28}, anchors=[1 - 2 ** (-k / 4) for k in range(24, 97)]
    ),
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
