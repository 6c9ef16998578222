"""tan, as a sine over a cosine that share their reduction."""

from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import sines
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import ROUGH_DOUBLE, Arithmetic
from jax_ascend_ops._arithmetic.reduction import short
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode


def _tan(arithmetic: Arithmetic, a: Array) -> Number:
    sine, cosine = sines.sine_and_cosine(arithmetic, a)
    return sine / cosine


TAN = Operator(
    name="tan",
    formula=_tan,
    # 1 + tan² itself overflows float16, where its product with a small tangent does not.
    partials=(lambda at, t: t + t * at.y * at.y,),
    symmetry="odd",
    like_x=True,
    shortcuts=(ROUGH_DOUBLE,),
    typical=(-100, 100),
    fast_limit=short.LIMIT,
    stands_for=lax.tan_p,
)


@public(TAN)
def tan(x: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None) -> Array:
    """The tangent of `x`, in radians."""
    return call(TAN, mode, soc, x)
