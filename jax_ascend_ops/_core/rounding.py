"""What all real formulas share: signs, narrow types, tiny arguments and the final rounding."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler, rounding_tables, subnormals
from jax_ascend_ops._arithmetic.numbers import Number, Plain, Scaled, Summed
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
    number: Number | Scaled | Summed,
    x: Array,
    wide: Array,
    arguments: Sequence[Array],
) -> Array:
    a, narrow = arguments[0], x.dtype.itemsize < 4
    underflow = function.underflow if arithmetic.gradual else None

    def converted(number: Number | Scaled | Summed) -> Array:
        if narrow and not isinstance(number, Summed):
            return number.for_narrowing(function.ties)
        return number.value.astype(x.dtype)

    if underflow:
        low = underflow.where(a) if underflow.where else None
        y = subnormals.narrowed(number.value, lambda y: converted(Plain(y)), underflow.signed, low)
    else:
        y = converted(number)
    edges = underflow.edges if underflow else function.edges
    y = edges(y, *arguments) if edges else y
    for word, patch in rounding_tables.PATCHES.get((function.name, arithmetic.owner), {}).items():
        y = jnp.where(bits.to_bits(a) == np.uint32(word), np.uint32(patch).view(np.float32), y)
    for argument, result, widths in function.specials:
        if widths is None or modes.width(x.dtype) in widths:
            y = jnp.where(a == argument, result, y)
    if function.symmetry == "odd":
        y = bits.flip(y, bits.sign_bit(wide))
    if x.dtype == jnp.bfloat16 and arithmetic.gradual:
        y = _to_bfloat16_anywhere(y)
    elif x.dtype == jnp.bfloat16 and arithmetic.roomy and not function.ties:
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


def _to_bfloat16_anywhere(y: Array) -> Array:
    """A cast that keeps subnormals, which some processors' instruction for it does not."""
    word = bits.to_bits(jnp.where(jnp.isnan(y), np.nan, y))
    word += np.uint32(0x7FFF) + (word >> np.uint32(16) & np.uint32(1))
    return bits.from_bits((word >> np.uint32(16)).astype(np.uint16), jnp.bfloat16)
