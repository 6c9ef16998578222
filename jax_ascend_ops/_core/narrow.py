"""The two kernels for one operand of 16 bits or fewer: a short formula, or a table of all results.

Both are correctly rounded on every input, so they serve every mode, on a CPU and a GPU alike.

A table is the default: on first use NumPy runs the float64 formula on every argument, and the
result is a constant of the program. An operator declares a `ShortFormula` where that beats a
gather. A few slopes are quicker still as their ordinary formula in float32, since a slope need not
be correctly rounded. Functions of two operands, a TPU and Pallas run the general formulas.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic import bits, casts, compiler, in_numpy, narrow_tables
from jax_ascend_ops._core.modes import Platform

_SIGN = np.uint16(0x8000)
_SMALLEST_NORMAL_BFLOAT16 = np.uint16(0x80)


class ShortFormula(NamedTuple):
    """A formula in plain float32, with coefficients and patches for one operator and one type.

    Attributes:
      formula: Takes the coefficients and the argument, which is |x| under a symmetry.
      terms: How many coefficients to fit. One fewer would cost more in patches than it saves.
      slope: Given for a bfloat16 function that is linear at zero. A CPU would read a subnormal
        argument as zero, so its result is found from its bits.
      flushes: Whether it gives zero for a subnormal result, which "correctly_rounded" must not.
    """

    formula: Callable[[Sequence[Any], Array], Array]
    terms: int
    slope: float | None = None
    flushes: bool = False

    def run(self, name: str, symmetry: str | None, platform: Platform, x: Array) -> Array:
        key, signed = (name, x.dtype.name), bits.to_bits(compiler.opaque(x))
        word = signed & ~_SIGN if symmetry else signed
        coefficients = list(map(float.fromhex, narrow_tables.COEFFICIENTS[key]))
        y = self.formula(coefficients, casts.to_float32(word, x.dtype))
        # No result is a tie. A GPU has a quick cast of its own, and NaNs with every bit set.
        quick = x.dtype == jnp.bfloat16 and platform == "cpu"
        result = bits.to_bits(casts.quick_bfloat16(y) if quick else y.astype(x.dtype))
        if self.slope:
            result = jnp.where(word < _SMALLEST_NORMAL_BFLOAT16, _scaled(word, self.slope), result)
        for argument, patch in narrow_tables.PATCHES.get(key, {}).items():
            result = jnp.where(word == np.uint16(argument), np.uint16(patch), result)
        return bits.from_bits(result ^ signed & _SIGN if symmetry == "odd" else result, x.dtype)


def _scaled(word: Array, slope: float) -> Array:
    """A subnormal's bits times a slope from 1 to 2. Bits are linear through the first binade."""
    if slope == 1:
        return word
    product = word.astype(np.uint32) * np.uint32(round(slope * 2**20)) + np.uint32(2**19)
    return (product >> np.uint32(20)).astype(np.uint16)


def tabulated(kernel: Callable[[Array], Array], dtype: np.dtype) -> np.ndarray:
    """The bits of a kernel's result for every argument, in the order of the arguments' bits."""
    unsigned = np.dtype(f"u{dtype.itemsize}")
    arguments = np.arange(2 ** jnp.finfo(dtype).bits, dtype=unsigned).view(dtype)
    with jax.enable_x64(True), jax.disable_jit(False):
        program = jax.make_jaxpr(kernel)(jax.ShapeDtypeStruct((), dtype))
    (results,) = in_numpy.evaluate(program, arguments)
    # The bits of a NaN that arithmetic makes depend on the host.
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(results), np.asarray(np.nan, dtype), results).view(unsigned)


def digest(table: np.ndarray) -> np.uint32:
    """A number that tells this table from every other."""
    return np.uint32(zlib.crc32(table.astype(f"<u{max(table.itemsize, 2)}").tobytes()))


def looked_up(table: np.ndarray, platform: Platform, x: Array, dtype: Any = None) -> Array:
    """The entry for x, which has x's type unless another is given.

    XLA compiles just one copy of loops whose printed text is identical, and that text leaves out a
    large constant, so it could confuse two tables. To make the loops differ, the index passes
    through an identity that holds the table's digest, and that only LLVM removes.
    """
    word = bits.to_bits(x)
    index = word.astype(np.uint32)
    index = (index | index & digest(table)).astype(np.int32)
    # A CPU's vector gather reads 32-bit entries. Widening the table to those pays for float16,
    # where the entries that are usually read fill the cache.
    entries = table.astype(np.uint32) if x.dtype == np.float16 and platform == "cpu" else table
    found = compiler.look_up(jnp.asarray(entries), index)
    return bits.from_bits(found.astype(table.dtype if dtype else word.dtype), dtype or x.dtype)
