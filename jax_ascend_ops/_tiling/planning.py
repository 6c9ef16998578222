"""Plans: which scheme an operator takes, and the blocks that result."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp  # Only to classify dtypes, since NumPy does not know bfloat16's kind.
import numpy as np
from jax.typing import DTypeLike

from jax_ascend_ops._contract import Operator, operator_named
from jax_ascend_ops._tiling import schemes
from jax_ascend_ops._tiling.chips import Soc, resolve_soc
from jax_ascend_ops._tiling.counts import as_count, cut

_FIELD_MAX = 2**32 - 1
_SQUARE_KEYS = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int64": 5}


class Block(NamedTuple):
    """One core's share of the flattened array, counted in elements.

    Attributes:
      offset: Where it starts.
      size: Its length, without padding.
      num_tiles: How many tiles cover it, the last included.
      last_tile_size: The length of the last tile; never 0.
    """

    offset: int
    size: int
    num_tiles: int
    last_tile_size: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a chip splits one call of an operator. Immutable and hashable; `plan` makes one.

    Attributes:
      op: The operator's name.
      size: The number of elements.
      dtype: The dtype that the operator computes in, after promotion.
      soc: The chip.
      tile_size: The number of elements in a whole tile.
      blocks: One block for each core that has work, end to end in core order.
    """

    op: str
    size: int
    dtype: np.dtype
    soc: Soc
    tile_size: int
    blocks: tuple[Block, ...] = dataclasses.field(repr=False)
    _fields: tuple[tuple[str, int], ...] = dataclasses.field(repr=False)

    def tiling_data(self) -> dict[str, int]:
        """A new dict of the plan's numbers under Ascend's field names."""
        return dict(self._fields)


def plan(
    op: str, size: int, dtype: DTypeLike, soc: str | Soc, *, scratch_bytes: int | None = None
) -> Plan:
    """Splits an operator's input into per-core blocks, and those into tiles.

    Args:
      op: An operator's name, such as "cos".
      size: The number of elements. With 0, the plan has no blocks.
      dtype: The input's dtype. It is promoted as the operator would promote it.
      soc: A chip's name in any letter case, or a `Soc`.
      scratch_bytes: For cosh and the other hyperbolic operators, how much of the chip's
        buffer is lent as scratch space; half of it by default.

    Raises:
      ValueError: For an unknown operator or chip, a negative size, a buffer too small for one
        tile, or a count that overflows one of Ascend's 32-bit fields.
      TypeError: For a dtype that the operator does not take, or a count that is no integer.
    """
    operator = operator_named(op)
    size = as_count("size", size, least=0)
    promoted = promote(operator, dtype)
    chip = resolve_soc(soc)
    tile_size, block_sizes, fields = _split(operator, size, promoted, chip, scratch_bytes)
    for name, value in fields.items():
        if value > _FIELD_MAX:
            raise ValueError(
                f"{name} = {value} overflows Ascend's 32-bit field, which holds at most "
                f"{_FIELD_MAX}"
            )
    blocks = []
    offset = 0
    for padded_size in block_sizes:
        block_size = min(padded_size, size - offset)
        blocks.append(Block(offset, block_size, *cut(block_size, tile_size)))
        offset += block_size
    return Plan(op, size, promoted, chip, tile_size, tuple(blocks), tuple(fields.items()))


def promote(operator: Operator, dtype: DTypeLike) -> np.dtype:
    """The dtype that `operator` computes in, with 64-bit types taken at their word."""
    if dtype is None:  # NumPy would read this as float64.
        raise TypeError("dtype must be a dtype such as float32, not None")
    given = np.dtype(dtype)
    if jnp.issubdtype(given, jnp.floating) and given.itemsize <= 8:
        return given
    if given.name in ("complex64", "complex128") and operator.takes_complex:
        return given
    if given.kind != "b" and (given.kind == "m" or not jnp.issubdtype(given, jnp.integer)):
        raise TypeError(f"{operator.name} does not take dtype {given}")
    if operator.family != "exact":
        return np.dtype(np.float64 if given.itemsize == 8 else np.float32)
    return np.dtype(np.int32) if given.kind == "b" and operator.name == "square" else given


def _split(
    operator: Operator, size: int, dtype: np.dtype, soc: Soc, scratch_bytes: int | None
) -> schemes.Split:
    if operator.family == "hyperbolic":
        return schemes.scratch_chunks(size, dtype.itemsize, soc, _scratch(soc, scratch_bytes))
    if scratch_bytes is not None:
        raise ValueError(
            f"scratch_bytes is for cosh and the other hyperbolic operators, not {operator.name}"
        )
    if operator.family == "trigonometric":
        return schemes.big_and_small_cores(size, dtype.itemsize, soc)
    only_copies = operator.name == "trunc" and not jnp.issubdtype(dtype, jnp.floating)
    split = schemes.even_blocks(size, dtype.itemsize, soc, buffers=2 if only_copies else 4)
    if operator.name == "square":
        split.fields["tilingKey"] = _SQUARE_KEYS.get(dtype.name, 0)
    return split


def _scratch(soc: Soc, scratch_bytes: int | None) -> int:
    if scratch_bytes is None:
        return soc.buffer_bytes // 2
    scratch_bytes = as_count("scratch_bytes", scratch_bytes, least=0)
    if scratch_bytes > soc.buffer_bytes:
        raise ValueError(
            f"scratch_bytes = {scratch_bytes} exceeds the chip's buffer of {soc.buffer_bytes} bytes"
        )
    return scratch_bytes
