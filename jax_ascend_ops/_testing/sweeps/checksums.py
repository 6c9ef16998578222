"""One number for all the results of a sweep, by which two machines can be compared.

It is the sum, modulo 2^64, of (2·x + 1) · y over the bits x of each input and y of each result,
where any NaN counts as all ones. So it does not depend on order, and no one wrong result is missed.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._testing.references import ulp
from jax_ascend_ops._testing.sweeps import float32_chunks
from jax_ascend_ops._testing.sweeps.float32_chunks import BINADE, Chunk


def spelled(total: int) -> str:
    return f"{total % 2**64:016x}"


def _words(y: np.ndarray) -> np.ndarray:
    words = y.view(f"u{y.itemsize}").astype(np.uint64)
    return np.where(np.isnan(ulp.widen(y)), np.uint64(2 ** jnp.finfo(y.dtype).bits - 1), words)


def of_arrays(x: np.ndarray, y: np.ndarray) -> int:
    return int((2 * x.view(f"u{x.itemsize}").astype(np.uint64) + 1) @ _words(y))


@functools.partial(jax.jit, static_argnames="signs")
def _on_device(y: Array, chunk: Array, signs: tuple[int, ...]) -> Array:
    size = y.size // len(signs)
    x = jnp.stack([float32_chunks.inputs(chunk, size, sign) for sign in signs])
    counted = jnp.arange(size, dtype=chunk.dtype) < chunk[1]
    weights = jnp.where(counted, 2 * compiler.words(x).astype("u8") + 1, 0)
    words = jnp.where(jnp.isnan(y), np.uint32(2**32 - 1), compiler.words(y))
    return (weights * words.astype("u8").reshape(x.shape)).sum()


def of_chunk(chunk: Chunk, y: Array) -> int:
    """The checksum of a chunk. `y` holds the results for each of its signs in turn."""
    with jax.enable_x64(True):
        return int(_on_device(y, np.array(chunk[:3], np.int32), chunk.signs))


def of_line(x: np.ndarray, y: np.ndarray, slope: int) -> int:
    """The checksum of binades that start at `x`, whose result bits rise from `y` by `slope`."""
    ones, n = BINADE, BINADE - 1
    steps, squares = n * ones // 2, n * ones * (2 * n + 1) // 6
    starts = zip((2 * word + 1 for word in x.view("u4").tolist()), _words(y).tolist(), strict=True)
    return sum(w * v * ones + (w * slope + 2 * v) * steps + 2 * slope * squares for w, v in starts)
