"""`rotary_table`: the sines and cosines of a rotary position embedding."""

import math
import numbers

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._operators import sincos_product


def rotary_table(
    positions: ArrayLike,
    dim: int,
    *,
    base: float = 10000.0,
    frequencies: np.ndarray | None = None,
    dtype: DTypeLike = jnp.float32,
    mode: Mode = DEFAULT_MODE,
) -> tuple[Array, Array]:
    """The sines and cosines of position · base^(-2i / dim), for i below dim / 2.

    The frequencies keep float64's bits even with x64 off, and the product is never rounded. In
    float32 the absolute error is at most 1e-7 up to position 2^24, and 4e-7 in "high_performance".

    Args:
      positions: Integers or floats of any shape. They may be traced.
      dim: The size of a head, which is even.
      base: A positive Python or NumPy number.
      frequencies: In place of the powers of `base`, a NumPy array of dim / 2 radians per position.
      dtype: The results' floating type. A narrow one is rounded from the float32 table, and
        float64 needs x64.
      mode: As for `sincos_product`.

    Returns:
      The sines and the cosines, each of shape `positions.shape + (dim // 2,)`.
    """
    wanted = _checked_dtype(dtype)
    rates = _frequencies(dim, base, frequencies)
    if isinstance(positions, int | float | np.generic):
        positions = np.asarray(positions)
    if not isinstance(positions, Array | np.ndarray) or not jnp.isdtype(
        positions.dtype, ("integral", "real floating")
    ):
        found = getattr(positions, "dtype", type(positions).__name__)
        raise TypeError(f"rotary_table takes an array of real positions, not {found}")
    rates = rates.reshape((1,) * positions.ndim + (-1,))
    # Without x64 a float64 factor keeps its bits, and the results are float32.
    with jax.enable_x64(wanted == np.float64):
        sine, cosine = sincos_product(positions[..., None], rates, mode=mode)
    return sine.astype(wanted), cosine.astype(wanted)


def _checked_dtype(dtype: DTypeLike) -> np.dtype:
    if dtype is None or not jnp.issubdtype(dtype, jnp.floating) or np.dtype(dtype).itemsize > 8:
        raise TypeError(f"dtype must be a floating type such as float32 or bfloat16, not {dtype}")
    if np.dtype(dtype) == np.float64 and not jax.enable_x64.value:
        raise ValueError("a float64 table needs jax_enable_x64; turn it on, or ask for float32")
    return np.dtype(dtype)


def _frequencies(dim: int, base: float, given: np.ndarray | None) -> np.ndarray:
    if isinstance(dim, bool) or not isinstance(dim, numbers.Integral):
        raise TypeError(f"dim must be a static integer, not {type(dim).__name__}")
    if dim <= 0 or dim % 2:
        raise ValueError(f"dim must be positive and even, not {dim}")
    if given is None:
        if not isinstance(base, numbers.Real):
            raise TypeError(
                f"base must be a Python or NumPy number, not {type(base).__name__}; "
                "under jit, close over it or make it static"
            )
        if not 0 < float(base) < math.inf:
            raise ValueError(f"base must be positive and finite, not {base}")
        return float(base) ** (-np.arange(0, dim, 2) / dim)
    if isinstance(given, Array):
        raise TypeError(
            "frequencies must be a NumPy array, as JAX rounds its own to float32; compute them in "
            "NumPy, and under jit close over them. sincos_product takes traced or learnt ones"
        )
    rates = np.asarray(given)
    if rates.dtype.kind not in "fiu":
        raise TypeError(f"frequencies must be real numbers, not {rates.dtype}")
    if rates.shape != (dim // 2,):
        raise ValueError(
            f"frequencies must have shape ({dim // 2},) for dim {dim}, not {rates.shape}"
        )
    return rates.astype(np.float64)
