"""The correctly rounded results for a chunk of float32 inputs, from a reference."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jax_ascend_ops._arithmetic.compiler import WIDE_VECTORS
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import BuiltIn, Reference, ulp
from jax_ascend_ops._testing.sweeps import float32_chunks, float32_errors
from jax_ascend_ops._testing.sweeps.float32_chunks import Chunk, on_cpu
from jax_ascend_ops._testing.sweeps.float32_errors import SIGN, Target


def for_reducing(values: Array, length: int) -> Any:
    """The first `length` values; on a CPU as a NumPy view, which reduces faster than XLA."""
    array = np.asarray(values) if on_cpu(values) else values
    return array if length == array.size else array[:length]


def shortcut(reference: Reference, chunk: Chunk) -> Reference | None:
    """A cheaper reference, if the function is linear in this chunk's binade."""
    if isinstance(reference, BuiltIn) and chunk.binade < 128:
        for low, high, screen, negative, decisive in reference.shortcuts:
            inside = low <= 2.0**chunk.binade and 2.0 ** (chunk.binade + 1) <= high
            # The lowest binade holds the zeros, which are on neither side.
            if (
                screen
                and inside
                and (not negative or (chunk.signs == (SIGN,) and chunk.binade > -127))
            ):
                return Reference(
                    screen, reference.precise, 0 if decisive else reference.screen_error
                )
    return None


@np.errstate(all="ignore")
def _quickest(reference: Reference, chunk: Chunk) -> Reference:
    if (short := shortcut(reference, chunk)) or not isinstance(reference, BuiltIn):
        return short or reference
    if reference.bulk and chunk.whole_binade and 0 <= chunk.binade < 128 and not chunk.signs[0]:
        return Reference(reference.bulk, reference.precise, reference.screen_error)
    if reference.bare and chunk.whole_binade:
        ends = np.array([chunk.input(i, chunk.signs[0]) for i in (0, chunk.length - 1)])
        if np.array_equal(reference.bare(ends), reference.screen(ends)):
            return Reference(reference.bare, reference.precise, reference.screen_error)
    return reference


def _target(reference: Reference, chunk: Chunk, size: int) -> Target:
    """The chunk's exact values, with near ties settled precisely. Needs 64-bit types."""
    wide = _wide_inputs(np.array(chunk[:3], np.int32), size, chunk.signs[0])
    reference = _quickest(reference, chunk)
    exact = references.screen_on_device(reference, wide)
    rounded = _rounded(exact)
    offset = for_reducing(rounded.offset, wide.size)
    safe = 0.5 - reference.screen_error * 2.0**24 - 2.0**-25
    if reference.screen_error == 0 or (offset.max() < safe and offset.min() > -safe):
        return rounded
    close = np.flatnonzero(np.asarray(abs(offset) >= safe)[: chunk.length])
    if close.size == 0:
        return rounded
    at = np.array([chunk.input(position, chunk.signs[0]) for position in close.tolist()])
    settled = ulp.rounded_to_odd(references.precise_values(reference, at))
    room = max(64, 1 << (close.size - 1).bit_length())
    return _amended_target(exact, np.resize(close, room), np.resize(settled, room))


_rounded = jax.jit(float32_errors.target, compiler_options=WIDE_VECTORS)


@functools.partial(jax.jit, static_argnums=(1, 2), compiler_options=WIDE_VECTORS)
def _wide_inputs(chunk: Array, size: int, sign: int) -> Array:
    return float32_errors.widen(float32_chunks.inputs(chunk, size, sign), size)


@jax.jit
def _amended_target(exact: Array, positions: Array, values: Array) -> Target:
    return float32_errors.target(exact.at[positions].set(values))


def targets(parts: Sequence[Reference], chunk: Chunk, size: int) -> list[Target]:
    first = np.array([chunk.input(0, chunk.signs[0])])
    floors = (references.floors(part, first) for part in parts)
    with jax.enable_x64(True):
        return [
            _target(part, chunk, size)._replace(floor=np.float32(floor[0]) if floor else None)
            for part, floor in zip(parts, floors, strict=True)
        ]
