"""Cuts the float32 bit patterns into the chunks that a sweep takes one at a time."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._testing.references import BuiltIn, Reference, ulp
from jax_ascend_ops._testing.sweeps.contract import Candidate
from jax_ascend_ops._testing.sweeps.float32_errors import FRACTION_BITS, MAGNITUDE, SIGN

BINADE = 1 << FRACTION_BITS
_CPU_CHUNK = 1 << 17  # Small enough for the cache, large enough to hide the cost of a call.


class Chunk(NamedTuple):
    """`length` magnitudes of one binade, as bit patterns `step` apart, with one sign or both."""

    first: int
    length: int
    step: int
    signs: tuple[int, ...]
    whole_binade: bool

    @property
    def binade(self) -> int:
        return (self.first >> FRACTION_BITS) - 127

    def input(self, position: int, sign: int = 0) -> float:
        bits = (self.first + position * self.step) | sign
        return float(ulp.widen(np.int32(bits).view(np.float32)))


def magnitude_bits(value: float, toward: float) -> int:
    """The bits of the first float32 from `value` >= 0 in the direction of `toward`."""
    with np.errstate(over="ignore"):
        near = np.float32(abs(value))
    overshot = float(near) < value if toward > 0 else float(near) > value
    return int(near.view(np.int32)) + (int(toward) if overshot else 0)


def _spans(
    mirror: bool, bounds: tuple[float, float] | None
) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    if bounds is None:
        for signs in [(0, SIGN)] if mirror else [(0,), (SIGN,)]:
            yield 0, MAGNITUDE, signs
        return
    low, high = bounds
    for near, far, sign in ((low, high, 0), (-high, -low, SIGN)):
        if far >= 0:
            yield magnitude_bits(max(near, 0.0), 1), magnitude_bits(far, -1), (sign,)


def on_cpu(array: Array) -> bool:
    return next(iter(array.devices())).platform == "cpu"


def chunk_size(stride: int) -> int:
    largest = _CPU_CHUNK if on_cpu(jnp.zeros(())) else BINADE
    return min(largest, 1 << ((BINADE - 1) // stride).bit_length())


def plan(
    candidates: Sequence[Candidate],
    parts: Sequence[Reference],
    stride: int = 1,
    bounds: tuple[float, float] | None = None,
) -> list[Chunk]:
    """Cuts the inputs into chunks, none of which straddles a binade or a candidate's limit."""
    mirror = all(isinstance(part, BuiltIn) and part.symmetry for part in parts)
    cuts = {*range(BINADE, MAGNITUDE + 2, BINADE)}
    cuts |= {magnitude_bits(candidate.allowances.limit, -1) + 1 for candidate in candidates}
    size, chunks = chunk_size(stride), []
    for first, last, signs in _spans(mirror, bounds):
        start = first
        for cut in sorted(cuts):
            while first < (stop := min(cut, last + 1)):
                length = min(size, len(range(first, stop, stride)))
                whole = stride == 1 and start <= first & -BINADE and first | (BINADE - 1) <= last
                chunks.append(Chunk(first, length, min(stride, BINADE), signs, whole))
                first += length * stride
    return chunks


def by_binade(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    for _, group in itertools.groupby(chunks, lambda chunk: (chunk.binade, chunk.signs)):
        yield list(group)


@functools.partial(jax.jit, static_argnames=("size", "sign"))
def inputs(chunk: Array, size: int, sign: int) -> Array:
    """`size` inputs, from a chunk's first three fields. The last fills any room that is left."""
    magnitude = chunk[0] + jnp.minimum(lax.iota(jnp.int32, size), chunk[1] - 1) * chunk[2]
    return lax.bitcast_convert_type(magnitude & MAGNITUDE | jnp.int32(sign), jnp.float32)
