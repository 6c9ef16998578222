"""Plans: the blocks that result from a scheme."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jax_ascend_ops._tiling import origins, schemes
from jax_ascend_ops._tiling.chips import Soc
from jax_ascend_ops._tiling.counts import cut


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
      registered: Whether this is the split that Ascend registers for the operator, dtype and chip.
      notes: Sentences for a reader. The first says whose plan this is.
    """

    op: str
    size: int
    dtype: np.dtype
    soc: Soc
    tile_size: int
    blocks: tuple[Block, ...] = dataclasses.field(repr=False)
    _fields: tuple[tuple[str, int], ...] = dataclasses.field(repr=False)
    registered: bool = dataclasses.field(default=False, repr=False)
    notes: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    def tiling_data(self) -> dict[str, int]:
        """A new dict of the plan's numbers under Ascend's field names."""
        return dict(self._fields)


def plan(op: str, scheme: schemes.Scheme, size: int, dtype: np.dtype, soc: Soc) -> Plan:
    """The plan for `size` elements of a dtype that is already promoted."""
    tile_size, block_sizes, fields, notes = scheme.split(size, dtype, soc)
    for name, value in fields.items():
        if value > (largest := scheme.largest(name)):
            bits = 32 if largest < 2**32 else 64
            raise ValueError(
                f"{name} = {value} overflows Ascend's {bits}-bit field, which holds at most "
                f"{largest}"
            )
    blocks = []
    offset = 0
    for padded_size in block_sizes:
        block_size = min(padded_size, size - offset)
        blocks.append(Block(offset, block_size, *cut(block_size, tile_size)))
        offset += block_size
    registered, origin = origins.origin(op, scheme.title, scheme.ascend, dtype, soc)
    if scheme.own_tile:
        registered, origin = False, f"This plan ({scheme.title}) has a tile length of your own."
    data = tuple(fields.items())
    return Plan(op, size, dtype, soc, tile_size, tuple(blocks), data, registered, (origin, *notes))
