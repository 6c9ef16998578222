"""Ascend's three ways to split `size` elements of a dtype, in integer arithmetic."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import numpy as np

from jax_ascend_ops._tiling.chips import Soc
from jax_ascend_ops._tiling.counts import as_count, ceil_div, cut
from jax_ascend_ops._tiling.origins import Registration

_UNIT_BYTES = 32  # The least that a core moves to or from its buffer.
_VECTOR_BYTES = 256
_BYTES_PER_CORE = 4096  # Even blocks start another core for each this many bytes.
_BLOCK_ALIGNMENT = 512  # In elements.
_CHUNK_ALIGNMENT = 32  # In elements.
_MAX_32_BITS = 2**32 - 1
_MAX_64_BITS = 2**63 - 1  # These fields are signed.


class Split(NamedTuple):
    """A scheme's result. The last of `block_sizes` may include padding."""

    tile_size: int
    block_sizes: list[int]
    fields: dict[str, int]
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scheme(abc.ABC):
    """A way to split an operator's input.

    Attributes:
      ascend: What Ascend registers for the operator. With nothing, every plan is our extension.
      own_tile: A kernel's own tile length, which then replaces the one that the buffer gives.
    """

    title: ClassVar[str]
    ascend: tuple[Registration, ...] = dataclasses.field(default=(), repr=False)
    own_tile: int | None = dataclasses.field(default=None, repr=False)

    @abc.abstractmethod
    def split(self, size: int, dtype: np.dtype, soc: Soc) -> Split: ...

    def largest(self, field: str) -> int:
        """The most that a field of the tiling data can hold."""
        return _MAX_32_BITS

    def tiled(self, tile_size: int) -> "Scheme":
        """A copy of this scheme with tiles of this many elements."""
        return dataclasses.replace(self, own_tile=as_count("tile_size", tile_size, least=1))

    def lent(self, scratch_bytes: int) -> "Scheme":
        """A copy of this scheme with a scratch buffer of this size."""
        raise ValueError(
            "scratch_bytes is for cosh and the other operators that work in scratch chunks, "
            f"not in {self.title}"
        )


@dataclasses.dataclass(frozen=True)
class BigAndSmallCores(Scheme):
    """cos's scheme: deal out 32-byte units, so that the first cores get one more."""

    title = "big and small cores"

    def split(self, size: int, dtype: np.dtype, soc: Soc) -> Split:
        itemsize = dtype.itemsize
        tile_size = self.own_tile or _tile_size(
            "buffer", soc.buffer_bytes, _buffer_parts(itemsize) * itemsize, _UNIT_BYTES // itemsize
        )
        split = _deal_units(size, itemsize, soc, tile_size, tile_size)
        if size - 1 <= _MAX_32_BITS:
            return split
        note = (
            "Ascend's kernel for this scheme could not address the array: its offsets are 32-bit, "
            f"so they reach only the first {_MAX_32_BITS + 1} elements."
        )
        return split._replace(notes=(note,))


@dataclasses.dataclass(frozen=True)
class ScratchChunks(Scheme):
    """cosh's scheme: cos's blocks, walked in chunks that fit a scratch buffer.

    Attributes:
      scratch_bytes: How much of the chip's buffer is lent; half of it if None.
    """

    title = "scratch chunks"
    scratch_bytes: int | None = None

    def lent(self, scratch_bytes: int) -> Scheme:
        return dataclasses.replace(self, scratch_bytes=scratch_bytes)

    def split(self, size: int, dtype: np.dtype, soc: Soc) -> Split:
        lent = soc.buffer_bytes // 2 if self.scratch_bytes is None else self.scratch_bytes
        if as_count("scratch_bytes", lent, least=0) > soc.buffer_bytes:
            raise ValueError(
                f"scratch_bytes = {lent} exceeds the chip's buffer of {soc.buffer_bytes} bytes"
            )
        copies = 2 if dtype.itemsize >= 4 else 6
        chunk = self.own_tile or _tile_size(
            "scratch buffer", int(lent), copies * dtype.itemsize, _CHUNK_ALIGNMENT
        )
        units = soc.buffer_bytes // _buffer_parts(dtype.itemsize) // _UNIT_BYTES
        tile_of_cos = units * (_UNIT_BYTES // dtype.itemsize)
        split = _deal_units(size, dtype.itemsize, soc, chunk, self.own_tile or tile_of_cos)
        return split._replace(fields=split.fields | {"calSize": chunk})


@dataclasses.dataclass(frozen=True)
class EvenBlocks(Scheme):
    """square's and trunc's scheme: equal aligned blocks, and the rest on the last core.

    Attributes:
      integer_buffers: How many tiles of integers the buffer holds. Of floats it holds 4.
      keys: If any, the dtypes whose `tilingKey` is 1, 2 and so on. Any other's is 0.
    """

    title = "even blocks"
    integer_buffers: int = 4
    keys: tuple[str, ...] = ()

    def largest(self, field: str) -> int:
        return _MAX_32_BITS if field in ("coreNum", "ubFormer") else _MAX_64_BITS

    def split(self, size: int, dtype: np.dtype, soc: Soc) -> Split:
        itemsize = dtype.itemsize
        buffers = self.integer_buffers if "int" in dtype.name or dtype.kind == "b" else 4
        tile_size = self.own_tile or _tile_size(
            "buffer", soc.buffer_bytes, buffers * itemsize, _VECTOR_BYTES // itemsize
        )
        cores = min(soc.cores, ceil_div(size * itemsize, _BYTES_PER_CORE))
        block = ceil_div(size, cores * _BLOCK_ALIGNMENT) * _BLOCK_ALIGNMENT if size else 0
        num_blocks, last_block = cut(size, block) if size else (0, 0)
        loops, tail = cut(block, tile_size)
        last_loops, last_tail = cut(last_block, tile_size)
        fields = {
            "coreNum": cores,
            "blockFormer": block,
            "blockNum": num_blocks,
            "blockTail": last_block,
            "ubFormer": tile_size,
            "ubLoopOfFormerBlock": loops,
            "ubTailOfFormerBlock": tail,
            "ubLoopOfTailBlock": last_loops,
            "ubTailOfTailBlock": last_tail,
            "dim0": size,
            "elemNum": tile_size,
        }
        if self.keys:
            fields["tilingKey"] = self.keys.index(dtype.name) + 1 if dtype.name in self.keys else 0
        note = "blockTail is our name for the last block's size; Ascend has no such field."
        return Split(tile_size, [block] * num_blocks, fields, (note,))


BIG_AND_SMALL_CORES = BigAndSmallCores()
SCRATCH_CHUNKS = ScratchChunks()


def _buffer_parts(itemsize: int) -> int:
    return 8 if itemsize >= 4 else 16


def _tile_size(memory: str, available: int, bytes_per_element: int, alignment: int) -> int:
    """The largest multiple of `alignment` elements that fits in `available` bytes."""
    least = bytes_per_element * alignment
    if available < least:
        raise ValueError(
            f"a {memory} of {available} bytes is too small for one tile, which needs {least}"
        )
    return available // least * alignment


def _deal_units(size: int, itemsize: int, soc: Soc, tile_size: int, most_alone: int) -> Split:
    """Deals out 32-byte units. An input of up to `most_alone` elements stays on one core."""
    unit = _UNIT_BYTES // itemsize
    units = ceil_div(size, unit)
    cores = min(1 if size <= most_alone else soc.cores, units)
    units_each, big_cores = divmod(units, cores) if size else (0, 0)
    small = units_each * unit
    big = small + unit if big_cores else 0
    small_loops, small_tail = cut(small, tile_size)
    big_loops, big_tail = cut(big, tile_size)
    fields = {
        "blockDim": cores,
        "tilingKey": 1 if big_cores else 0,
        "ubPartDataNum": tile_size,
        "tailBlockNum": big_cores,
        "smallCoreDataNum": small,
        "smallCoreLoopNum": small_loops,
        "smallCoreTailDataNum": small_tail,
        "bigCoreDataNum": big,
        "bigCoreLoopNum": big_loops,
        "bigCoreTailDataNum": big_tail,
    }
    return Split(tile_size, [big] * big_cores + [small] * (cores - big_cores), fields)
