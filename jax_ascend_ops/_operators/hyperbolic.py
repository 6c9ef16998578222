"""sinh and cosh, from e^a and e^-a."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import complex_plane, exponential, short_formulas
from jax_ascend_ops._arithmetic.numbers import Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import methods
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator, Rule
from jax_ascend_ops._core.methods import CorrectRounding
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._core.narrow import ShortFormula
from jax_ascend_ops._tiling import origins, schemes


def _cosh_or_sinh(arithmetic: Arithmetic, a: Array, sign: int) -> Scaled:
    overflows = (jnp.finfo(a.dtype).maxexp + 1.25) * exponential.LN2
    parts = exponential.exponentials(arithmetic, a, overflows)
    mantissa = parts.mantissa(sign)
    if arithmetic.widened:
        return Scaled(mantissa, [parts.power(1, -1)])
    # 2^(k-1) itself overflows just before the result does.
    return Scaled(mantissa, [parts.power(1, -2), 2.0])


def squared_chord(half: Array) -> Array:
    """2 cosh(x) - 2 from sinh(x / 2), for `stabilize`."""
    return (2 * half) * (2 * half)


SINH: Operator = Operator(
    name="sinh",
    formula=lambda arithmetic, a: _cosh_or_sinh(arithmetic, a, -1),
    complex_formula=complex_plane.sinh,
    partials=(lambda at, t: t * at(COSH),),
    symmetry="odd",
    like_x=True,
    exceptions=methods.FAST_EVERYWHERE
    | methods.ROUNDED_BY_DEFAULT
    | {methods.FLOAT16: ShortFormula(short_formulas.float16_sinh, 8)},
    correct_rounding=CorrectRounding({"coshm1": 5, "sinh": 5}),
    typical=(-80, 80),
    scheme=schemes.SCRATCH_CHUNKS,
    stands_for=lax.sinh_p,
    rules=(
        Rule("exp(x) - exp(-x)", "2 * sinh(x)"),
        Rule("exp(x) - 1 / exp(x)", "2 * sinh(x)"),
        Rule("exp(x) - 2 + exp(-x)", "squared_chord(sinh(x / 2))", (squared_chord,)),
    ),
)
COSH: Operator = Operator(
    name="cosh",
    formula=lambda arithmetic, a: _cosh_or_sinh(arithmetic, a, 1),
    complex_formula=complex_plane.cosh,
    partials=(lambda at, t: t * at(SINH),),
    symmetry="even",
    exceptions=methods.FAST_EVERYWHERE
    | methods.ROUNDED_BY_DEFAULT
    | {
        methods.BFLOAT16: ShortFormula(short_formulas.bfloat16_cosh, 5),
        methods.FLOAT16: ShortFormula(short_formulas.float16_cosh, 5),
    },
    correct_rounding=CorrectRounding({"coshm1": 5, "sinh": 5}),
    typical=(-80, 80),
    scheme=schemes.ScratchChunks(
        ascend=(
            origins.Registration(
                None,
                difference="the chunk is that of Ascend's cosh function, whose caller chooses the "
                "blocks and the scratch buffer; the stand-alone Cosh operator is not modelled",
            ),
        )
    ),
    stands_for=lax.cosh_p,
)


@public(SINH)
def sinh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The hyperbolic sine of `x`, finite wherever the exact value fits the dtype."""
    return call(SINH, mode, soc, x)


@public(COSH)
def cosh(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The hyperbolic cosine of `x`, finite wherever the exact value fits the dtype."""
    return call(COSH, mode, soc, x)
