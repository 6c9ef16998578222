"""sin, cos and sincos."""

from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import complex_plane, sines
from jax_ascend_ops._arithmetic.precisions import (
    BARE_DOUBLE,
    ROUGH_DOUBLE,
    ROUNDED_BY_DEFAULT,
    SINGLE,
    SINGLE_ANYWHERE,
)
from jax_ascend_ops._arithmetic.reduction import short
from jax_ascend_ops._arithmetic.reduction.fold import COSINE, SINE
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator, Point
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._tiling import origins, schemes

_SHORTCUTS = (ROUGH_DOUBLE, SINGLE, SINGLE_ANYWHERE, BARE_DOUBLE)

SIN: Operator = Operator(
    name="sin",
    formula=lambda arithmetic, a: sines.sine_or_cosine(arithmetic, a, SINE),
    complex_formula=complex_plane.sin,
    partials=(lambda at, t: t * at(COS),),
    symmetry="odd",
    like_x=True,
    shortcuts=_SHORTCUTS,
    instead=ROUNDED_BY_DEFAULT,
    instead_if_fused={ROUGH_DOUBLE: SINGLE_ANYWHERE},
    typical=(-100, 100),
    fast_limit=short.LIMIT,
    peak=1.0,
    stands_for=lax.sin_p,
)
COS: Operator = Operator(
    name="cos",
    formula=lambda arithmetic, a: sines.sine_or_cosine(arithmetic, a, COSINE),
    complex_formula=complex_plane.cos,
    partials=(lambda at, t: t * -at(SIN),),
    symmetry="even",
    shortcuts=_SHORTCUTS,
    instead=ROUNDED_BY_DEFAULT,
    instead_if_fused={ROUGH_DOUBLE: SINGLE_ANYWHERE},
    typical=(-100, 100),
    fast_limit=short.LIMIT,
    peak=1.0,
    scheme=schemes.BigAndSmallCores(
        ascend=(
            origins.Registration("910B"),
            origins.Registration(
                "950",
                difference="there cos uses even blocks, with 155648 bytes of the buffer reserved "
                "and a number of buffers that is not confirmed",
            ),
        )
    ),
    stands_for=lax.cos_p,
)


def turned(at: Point, angle: Array) -> tuple[Array, Array]:
    """The tangents of a sine and a cosine, from that of their angle."""
    sine, cosine = at.results
    return angle * cosine, -angle * sine


SINCOS = Operator(
    name="sincos",
    formula=sines.sine_and_cosine,
    partials=(turned,),
    parts=(SIN, COS),
    shortcuts=_SHORTCUTS,
    instead_if_fused={ROUGH_DOUBLE: SINGLE_ANYWHERE},
    typical=(-100, 100),
    fast_limit=short.LIMIT,
    peak=1.0,
)


@public(SIN)
def sin(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The sine of `x`, in radians."""
    return call(SIN, mode, soc, x)


@public(COS)
def cos(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The cosine of `x`, in radians."""
    return call(COS, mode, soc, x)


@public(SINCOS)
def sincos(
    x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None
) -> tuple[Array, Array]:
    """The sine and the cosine of `x`, for less than the cost of two calls."""
    return call(SINCOS, mode, soc, x)
