"""What all real formulas share: signs, narrow types, tiny arguments and the final rounding."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler
from jax_ascend_ops._arithmetic.numbers import Number, Scaled
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import modes
from jax_ascend_ops._core.definition import Function


def rounded(function: Function, arithmetic: Arithmetic, *operands: Array) -> Sequence[Array]:
    """The function's results, in the dtype of its operands."""
    x, (wide, *others) = operands[0], map(_widened, operands)
    symmetric = all(part.symmetry for part in function.results)
    a = bits.magnitude(wide) if symmetric else compiler.opaque(wide)
    arguments = [a, *map(compiler.opaque, others)]
    numbers = function.formula(arithmetic, *arguments)
    return [
        _finished(part, arithmetic, number, x, wide, arguments)
        for part, number in zip(
            function.results, numbers if function.parts else [numbers], strict=True
        )
    ]


def _widened(x: Array) -> Array:
    return compiler.opaque(x).astype(np.float32) if x.dtype.itemsize < 4 else x


def _finished(
    function: Function,
    arithmetic: Arithmetic,
    number: Number | Scaled,
    x: Array,
    wide: Array,
    arguments: Sequence[Array],
) -> Array:
    a, narrow = arguments[0], x.dtype.itemsize < 4
    y = number.for_narrowing(function.ties) if narrow else number.value.astype(x.dtype)
    y = function.edges(y, *arguments) if function.edges else y
    for argument, result, widths in function.specials:
        if widths is None or modes.width(x.dtype) in widths:
            y = jnp.where(a == argument, result, y)
    if function.symmetry == "odd":
        y = bits.flip(y, bits.sign_bit(wide))
    if x.dtype == jnp.bfloat16 and arithmetic.roomy and not function.ties:
        y = _to_bfloat16(y)
    y = y.astype(x.dtype)
    if function.like_x:
        # As integers, so that no conversion can flush a subnormal.
        tiny = (
            bits.is_tiny(a) if function.symmetry else abs(a) < 2.0 ** -(bits.precision(a.dtype) + 1)
        )
        y = bits.from_bits(jnp.where(tiny, bits.to_bits(x), bits.to_bits(y)), x.dtype)
    return y


def _to_bfloat16(y: Array) -> Array:
    """Cheaper than a cast: `y` is never a tie, and a CPU's NaN has no low bits to carry."""
    rounded = (bits.to_bits(y) + np.uint32(0x8000)) >> np.uint32(16)
    return bits.from_bits(rounded.astype(np.uint16), jnp.bfloat16)
