"""tan, as a sine over a cosine that share their reduction, or on a GPU as one polynomial."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, complex_quotients, reduction, sines
from jax_ascend_ops._arithmetic.fits import Fit
from jax_ascend_ops._arithmetic.numbers import Number, Plain
from jax_ascend_ops._arithmetic.precisions import (
    FAST_F32_IN_F64,
    Arithmetic,
)
from jax_ascend_ops._arithmetic.reduction import short
from jax_ascend_ops._arithmetic.reduction.fold import QUADRANT
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator, Point
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators._tanh import TANH_SLOPE

_TANPI = Fit("tanpi_exact_quadrant", "tan(pi*x)/x", 0.2501, None, None, ("single_pair",))


def _tan(arithmetic: Arithmetic, a: Array) -> Number:
    # The errors of two polynomials and a quotient add up, so more terms are summed in pairs.
    finer = arithmetic.with_tail_share(1 / 12)
    sine, cosine, k = sines.near_zero(finer, a)
    odd = k & bits.word(k, 1) != 0
    return (cosine.where(odd, sine) / sine.where(odd, cosine)).flipped(bits.odd_as_sign(k))


def _short_tan(arithmetic: Arithmetic, a: Array) -> Number:
    """One polynomial, or its reciprocal, which takes a GPU fewer instructions than two."""
    r, k = reduction.half_turns(arithmetic, a, QUADRANT)
    y = arithmetic.odd_polynomial(_TANPI, r)
    odd = k & bits.word(k, 1) != 0
    return Plain(jnp.where(odd, (-1 / y).value, y.value))


def _partial(at: Point, t: Array) -> Array:
    if at.x.dtype.kind == "c":  # 1 + tan² cancels far from the real axis.
        return t * at(TANH_SLOPE, lax.complex(-lax.imag(at.x), lax.real(at.x)))
    # 1 + tan² itself overflows float16, where its product with a small tangent does not.
    return t + t * at.y * at.y


TAN = Operator(
    name="tan",
    formula=_tan,
    complex_formula=complex_quotients.tan,
    partials=(_partial,),
    symmetry="odd",
    like_x=True,
    exceptions={methods.FAST_CPU: FAST_F32_IN_F64}
    | methods.ROUNDED_BY_DEFAULT
    | methods.fused_pairs(_short_tan),
    correct_rounding=CorrectRounding({"cospi_quadrant": 7, "sinpi_quadrant": 7}),
    typical=(-100, 100),
    fast_limit=short.LIMIT,
    stands_for=lax.tan_p,
)


@public(TAN)
def tan(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The tangent of `x`, in radians."""
    return call(TAN, mode, soc, x)
