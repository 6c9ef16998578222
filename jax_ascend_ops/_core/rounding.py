"""What all real formulas share: signs, narrow types, tiny arguments and the final rounding."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler
from jax_ascend_ops._arithmetic.numbers import Number
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import modes
from jax_ascend_ops._core.definition import Function


def rounded(function: Function, arithmetic: Arithmetic, *operands: Array) -> Sequence[Array]:
    """The function's results, in the dtype of its operands."""
    x, (wide, *others) = operands[0], map(_widened, operands)
    symmetric = all(part.symmetry for part in function.results)
    a = bits.magnitude(wide) if symmetric else compiler.opaque(wide)
    numbers = function.formula(arithmetic, a, *map(compiler.opaque, others))
    return [
        _finished(part, arithmetic, number, x, wide, a)
        for part, number in zip(
            function.results, numbers if function.parts else [numbers], strict=True
        )
    ]


def _widened(x: Array) -> Array:
    return compiler.opaque(x).astype(np.float32) if x.dtype.itemsize < 4 else x


def _finished(
    function: Function, arithmetic: Arithmetic, number: Number, x: Array, wide: Array, a: Array
) -> Array:
    y = number.for_narrowing() if x.dtype.itemsize < 4 else number.value.astype(x.dtype)
    for argument, result, widths in function.specials:
        if widths is None or modes.width(x.dtype) in widths:
            y = jnp.where(a == argument, result, y)
    if function.symmetry == "odd":
        y = bits.flip(y, bits.sign_bit(wide))
    y = _to_bfloat16(y) if x.dtype == jnp.bfloat16 and arithmetic.dtype == np.float64 else y
    y = y.astype(x.dtype)
    if function.like_x:
        # As integers, so that no conversion can flush a subnormal.
        y = bits.from_bits(jnp.where(bits.is_tiny(a), bits.to_bits(x), bits.to_bits(y)), x.dtype)
    return y


def _to_bfloat16(y: Array) -> Array:
    """Cheaper than a cast: `y` is never a tie, and a CPU's NaN has no low bits to carry."""
    rounded = (bits.to_bits(y) + np.uint32(0x8000)) >> np.uint32(16)
    return bits.from_bits(rounded.astype(np.uint16), jnp.bfloat16)
