"""What all real formulas share: signs, narrow types, tiny arguments and the final rounding.

A narrow result is first rounded to odd in float32, since XLA converts through float32 and would
otherwise round twice.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, casts, compiler, rounding_tables, subnormals
from jax_ascend_ops._arithmetic.numbers import Number, Plain, Scaled, Summed
from jax_ascend_ops._arithmetic.precisions import Arithmetic
from jax_ascend_ops._core import modes
from jax_ascend_ops._core.definition import Function

_Result = Number | Scaled | Summed


def rounded(
    function: Function, formula: Callable[..., Any], arithmetic: Arithmetic, *operands: Array
) -> Sequence[Array]:
    """The function's results, in the dtype of its operands."""
    x, (wide, *others) = operands[0], map(_widened, operands)
    symmetric = all(part.symmetry for part in function.results)
    a = bits.magnitude(wide) if symmetric else compiler.opaque(wide)
    arguments = [a, *map(compiler.opaque, others)]
    numbers = formula(arithmetic, *arguments)
    return [
        _finished(part, arithmetic, number, x, wide, arguments)
        for part, number in zip(
            function.results, numbers if function.parts else [numbers], strict=True
        )
    ]


def _widened(x: Array) -> Array:
    return compiler.opaque(x).astype(np.float32) if x.dtype.itemsize < 4 else x


def _converted(function: Function, number: _Result, dtype: np.dtype) -> Array:
    """The number in `dtype`, or if that is narrow, in a float32 that rounds to it correctly."""
    if dtype.itemsize >= 4:
        return number.value.astype(dtype)
    assert not isinstance(number, Summed)
    # With so few bits, many an exact result is a tie, as log2(512) is between 8 and 10.
    return number.for_narrowing(function.ties or dtype.itemsize == 1)


def _with_edges(
    function: Function,
    arithmetic: Arithmetic,
    number: _Result,
    dtype: np.dtype,
    arguments: Sequence[Array],
) -> Array:
    if arithmetic.rounding.gradual and function.underflow:
        signed, edges, where = function.underflow
        low = where(*arguments) if where else None
        y = subnormals.narrowed(
            number.value, lambda y: _converted(function, Plain(y), dtype), signed, low
        )
    else:
        y, edges = _converted(function, number, dtype), function.edges
    return edges(y, *arguments) if edges else y


def _finished(
    function: Function,
    arithmetic: Arithmetic,
    number: _Result,
    x: Array,
    wide: Array,
    arguments: Sequence[Array],
) -> Array:
    a, y = arguments[0], _with_edges(function, arithmetic, number, x.dtype, arguments)
    for word, patch in rounding_tables.PATCHES.get(
        (function.name, arithmetic.fits.operator), {}
    ).items():
        y = jnp.where(bits.to_bits(a) == np.uint32(word), np.uint32(patch).view(np.float32), y)
    for argument, result, widths in function.specials:
        if widths is None or modes.width(x.dtype) in widths:
            y = jnp.where(a == argument, result, y)
    if function.symmetry == "odd":
        y = bits.flip(y, bits.sign_bit(wide))
    if arithmetic.rounding.gradual and x.dtype.itemsize < 4:
        y = casts.alike_everywhere(y, x.dtype)
    elif x.dtype == jnp.bfloat16 and arithmetic.widened and not function.ties:
        y = casts.quick_bfloat16(y)
    y = y.astype(x.dtype)
    if function.like_x:
        # As integers, so that no conversion can flush a subnormal.
        tiny = (
            bits.is_tiny(a) if function.symmetry else abs(a) < 2.0 ** -(bits.precision(a.dtype) + 1)
        )
        y = bits.from_bits(jnp.where(tiny, bits.to_bits(x), bits.to_bits(y)), x.dtype)
    return y
