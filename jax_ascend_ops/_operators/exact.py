"""square and trunc, which round at most once."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import bits, compiler, subnormals
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.calls import SocLike, call, public
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._core.modes import CORRECTLY_ROUNDED, DEFAULT_MODE
from jax_ascend_ops._tiling import origins, schemes


def _square(x: Array) -> Array:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x * x
    if x.dtype.itemsize < 4:  # XLA would keep the argument and the result in float32.
        x = compiler.opaque(x)
        return compiler.opaque(x * x)
    # A bare product would be fused with a consumer's sum, and so never rounded.
    return abs(x * abs(x))


def _complex_square(_: Arithmetic, x: Array, y: Array) -> tuple[Array, Array]:
    """(|x| - |y|)·(|x| + |y|) + 2xyi, which does not cancel as x² - y² does."""
    a, b = bits.magnitude(x), bits.magnitude(y)
    # Where the sum overflows, so does the product, unless the difference is zero.
    real = (a - b) * bits.at_most(a + b, jnp.finfo(a.dtype).max)
    # Annex G: a number with an infinite part is an infinity, whatever its other part.
    real = jnp.where(jnp.isinf(a) & jnp.isnan(b), np.inf, real)
    real = jnp.where(jnp.isinf(b) & jnp.isnan(a), -np.inf, real)

    # The smaller factor is the one that is doubled. If it is subnormal, it is also scaled up by a
    # power of two, and the larger factor is scaled down by the same.
    smaller, larger = bits.in_order(a, b)
    loan = bits.precision(a.dtype)
    borrowed = subnormals.magnified(smaller, loan + 1) * (larger * 2.0**-loan)
    subnormal = smaller < jnp.finfo(a.dtype).smallest_normal
    imag = jnp.where(subnormal, borrowed, (smaller + smaller) * larger)
    return real, bits.flip(imag, bits.sign_bit(x) ^ bits.sign_bit(y))


def _trunc(x: Array) -> Array:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    wide = compiler.opaque(x).astype(np.float32) if x.dtype.itemsize < 4 else x
    return bits.flip(jnp.floor(bits.magnitude(wide)), bits.sign_bit(wide)).astype(x.dtype)


_SQUARE_DTYPES = (*origins.FLOATS, "int32", "int64")  # Ascend's, in the order of its keys.

SQUARE = Operator(
    name="square",
    formula=_square,
    complex_formula=_complex_square,
    # 2x may overflow where 2xt does not. A sum of two products doubles last in reverse mode too.
    partials=(lambda at, t: t * at.x + t * at.x,),
    symmetry="even",
    exact=True,
    typical=(-100, 100),
    bounds=CORRECTLY_ROUNDED,
    promote=promotion.to_numeric,
    scheme=schemes.EvenBlocks(
        keys=_SQUARE_DTYPES,
        ascend=(origins.Registration("950", _SQUARE_DTYPES, inferred=_SQUARE_DTYPES),),
    ),
)
TRUNC = Operator(
    name="trunc",
    formula=_trunc,
    partials=(lambda at, t: jnp.zeros_like(t),),
    symmetry="odd",
    exact=True,
    typical=(-100, 100),
    bounds=CORRECTLY_ROUNDED,
    promote=promotion.unchanged,
    scheme=schemes.EvenBlocks(
        integer_buffers=2,
        ascend=(
            origins.Registration(
                "950", (*origins.FLOATS, "int8", "uint8", "int32"), inferred=origins.FLOATS
            ),
        ),
    ),
)


@public(SQUARE)
def square(x: ArrayLike, /, *, soc: SocLike = None) -> Array:
    """x · x, correctly rounded for real `x`. Integers wrap on overflow."""
    return call(SQUARE, DEFAULT_MODE, soc, x)


@public(TRUNC)
def trunc(x: ArrayLike, /, *, soc: SocLike = None) -> Array:
    """`x` rounded towards zero, keeping its sign. Integers are unchanged; the derivative is 0."""
    return call(TRUNC, DEFAULT_MODE, soc, x)
