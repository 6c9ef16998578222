"""sin, cos and sincos."""

from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, compiler, complex_plane, sines
from jax_ascend_ops._arithmetic.numbers import Scaled
from jax_ascend_ops._arithmetic.precisions import (
    FAST_F32_ANY_DEVICE,
    FAST_F32_IN_F64,
    FAST_F64,
    Arithmetic,
)
from jax_ascend_ops._arithmetic.reduction import short
from jax_ascend_ops._arithmetic.reduction.fold import COSINE, SINE
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator, Point, Rule
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._tiling import origins, schemes

# Without the fused multiply-add, a CPU reduces more quickly in float64.
_FAST = {
    methods.FAST_CPU_WITH_FMA: FAST_F32_ANY_DEVICE,
    methods.FAST_CPU: FAST_F32_IN_F64,
    methods.FAST_ACCELERATOR: FAST_F32_ANY_DEVICE,
    methods.FAST_FLOAT64: FAST_F64,
}


def _versine(arithmetic: Arithmetic, a: Array) -> Scaled:
    """2 · sin²(a / 2). Its factors are raised, so that no part of their product underflows."""
    lift = 2.0 ** bits.precision(a.dtype)
    half = compiler.opaque(a * 0.5)
    sine = sines.sine_or_cosine(arithmetic, half, SINE)
    # Below this, the sine is its argument to eight bits more than the result has.
    sine = arithmetic.exactly(half).where(bits.is_tiny(a * 4), sine).scaled(lift)
    return Scaled(sine * sine, [arithmetic.constant(2 / lift**2).value])


# 1 - cos(x), for `stabilize`.
_VERSINE = Operator(
    name="versine",
    formula=_versine,
    partials=(lambda at, t: t * at(SIN),),
    symmetry="even",
    typical=(-100, 100),
)
SIN: Operator = Operator(
    name="sin",
    formula=lambda arithmetic, a: sines.sine_or_cosine(arithmetic, a, SINE),
    complex_formula=complex_plane.sin,
    partials=(lambda at, t: t * at(COS),),
    symmetry="odd",
    like_x=True,
    exceptions=_FAST | methods.ROUNDED_BY_DEFAULT,
    correct_rounding=CorrectRounding({"sinpi": 8}),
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
    exceptions=_FAST | methods.ROUNDED_BY_DEFAULT,
    correct_rounding=CorrectRounding({"sinpi": 9}),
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
    rules=(Rule("1 - cos(x)", "versine(x)", (_VERSINE,)),),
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
    exceptions=_FAST,
    correct_rounding=CorrectRounding({"cospi_quadrant": 7, "sinpi_quadrant": 7}),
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
