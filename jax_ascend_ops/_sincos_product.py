"""`sincos_product`: gets both factors to the kernel with all their bits."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._calls import SocLike, checked_call, keeping_64_bits
from jax_ascend_ops._contract import DEFAULT_MODE, Mode
from jax_ascend_ops._derivatives import Call


def sincos_product(
    a: ArrayLike, b: ArrayLike, /, *, mode: Mode = DEFAULT_MODE, soc: SocLike = None
) -> tuple[Array, Array]:
    """The sine and the cosine of the exact product a · b, broadcasting.

    For |a · b| ≤ 2^31 the absolute error is at most 1e-7 in float32 and 2e-16 in float64, and four
    times that in "high_performance". Beyond, the results stay within [-1, 1].

    Args:
      a: Floats, or integers, which are used exactly. A NumPy or Python number keeps its 64 bits
        even with x64 off, unless it is an argument of an enclosing `jit`, `vmap`, `grad` or
        the like, which would round it first: close over it.
      b: The same.
      mode: "high_precision", "portable" or "high_performance".
      soc: An Ascend chip's name or a `tiling.Soc`, to run in its per-core blocks.

    Returns:
      Two float32 arrays; float64 if x64 is on and either factor is float64.
    """
    call = checked_call("sincos_product", mode, soc, planned_as="sincos")
    (a_format, *a_parts), (b_format, *b_parts) = _carried(a), _carried(b)
    return _sincos_product(
        dataclasses.replace(call, formats=(a_format, b_format)), a_parts, b_parts
    )


def _carried(x: Any) -> tuple[Any, ...]:
    """The dtype that holds `x` exactly, `x` itself, and its halves if JAX would narrow it."""
    concrete = isinstance(x, (np.ndarray, np.generic, int, float))
    if hasattr(x, "__jax_array__") and not concrete:
        x = jnp.asarray(x)
    dtype = np.asarray(x).dtype if concrete else x.dtype if isinstance(x, Array) else None
    if dtype is None or not jnp.isdtype(dtype, ("bool", "integral", "real floating")):
        found = dtype if isinstance(x, (np.ndarray, Array)) else f"this {type(x).__name__}"
        raise TypeError(
            f"sincos_product takes real arrays or scalars of up to 64 bits, not {found}"
        )
    if dtype.itemsize < 4:
        return "float32", x
    if dtype.itemsize == 4 or not concrete:
        return dtype.name, x
    x = np.asarray(x)
    with np.errstate(over="ignore"):
        rounded = x if jax.enable_x64.value else x.astype(np.float32)
    return dtype.name, rounded, *_halves(x.view(np.uint64))


def _halves(pattern: Any) -> list[Any]:
    return [(pattern >> np.uint64(32)).astype(np.uint32), pattern.astype(np.uint32)]


def _words(dtype: str, x: Array, *halves: Array) -> list[Array]:
    """A factor's bits, as one or two uint32 arrays."""
    if halves:
        return list(halves)
    x = lax.stop_gradient(x)
    if jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4:
        x = compiler.opaque(x)
    with keeping_64_bits(x):
        pattern = lax.bitcast_convert_type(x.astype(dtype), f"uint{8 * np.dtype(dtype).itemsize}")
        return _halves(pattern) if pattern.dtype == np.uint64 else [pattern]


@functools.partial(jax.jit, static_argnums=0)
def _sincos_product(call: Call, a: list[Array], b: list[Array]) -> Any:
    double = jax.enable_x64.value and np.float64 in (a[0].dtype, b[0].dtype)
    dtype = np.float64 if double else np.float32
    # The rounded product is never computed. It lends the results its shape and its derivative.
    rounded = a[0].astype(dtype) * b[0].astype(dtype)
    words = [*_words(call.formats[0], *a), *_words(call.formats[1], *b)]
    zero = jnp.zeros_like(rounded, np.uint32)
    return call(rounded, *(zero | word for word in words))
