"""Where in an array, and in a plan's blocks and tiles, some elements lie."""

import math

import numpy as np

from jax_ascend_ops._tiling.planning import Plan

_MOST_RUNS = 8
_PROFILE_BINS = 2048


def _spell(noun: str, numbers: list[int]) -> str:
    """Names numbered things in words, such as "core 3" or "cores 0, 2 and 8 to 47"."""
    runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) > 1) + 1)
    items: list[str] = []
    for run in runs[:_MOST_RUNS]:
        items += [f"{run[0]} to {run[-1]}"] if run.size > 2 else map(str, run)
    if rest := sum(run.size for run in runs[_MOST_RUNS:]):
        items.append(f"{rest:,} more")
    *most, last = items
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(most)}{' and ' * bool(most)}{last}"


class Places:
    """The places of some elements, gathered in order, in memory that only a plan's size sets."""

    def __init__(self, plan: Plan | None) -> None:
        self.plan = plan
        self.count = 0
        self.first: int | None = None
        self.last: int | None = None
        blocks = np.array(plan.blocks if plan else [], np.int64).reshape(-1, 4)
        self._offsets, self._sizes, self._num_tiles, self._tail_sizes = blocks.T
        self._cores = np.zeros(len(blocks), bool)
        self._tiles = np.zeros(self._num_tiles.max(initial=0), bool)
        self._in_tails = 0
        self._depth = 0  # The farthest that any lies from the end of its block.
        self._values: set[str] = set()  # Enough of them to tell whether all are alike.

    def add(self, start: int, chosen: np.ndarray, got: np.ndarray) -> None:
        """Takes in the elements of `got`, a piece that begins at `start`, where `chosen` is set."""
        if not (index := np.flatnonzero(chosen) + start).size:
            return
        self.count += index.size
        self.first = int(index[0]) if self.first is None else self.first
        self.last = int(index[-1])
        if self.plan is None:
            return
        core = np.searchsorted(self._offsets, index, side="right") - 1
        within = index - self._offsets[core]
        tile = within // self.plan.tile_size
        self._cores[core] = self._tiles[tile] = True
        self._in_tails += int(np.count_nonzero(tile == self._num_tiles[core] - 1))
        self._depth = max(self._depth, int((self._sizes[core] - within).max()))
        if len(self._values) < 2:
            bits = got[chosen].view(f"u{got.dtype.itemsize}")
            self._values |= {str(x) for x in np.array([bits.min(), bits.max()]).view(got.dtype)}

    def cores(self) -> list[int]:
        return np.flatnonzero(self._cores).tolist()

    def tiles(self) -> list[int]:
        """The tiles that hold the elements, counted from 0 within each core's block."""
        return np.flatnonzero(self._tiles).tolist()

    @property
    def only_in_tails(self) -> bool:
        return 0 < self.count == self._in_tails

    def summary(self) -> str:
        """Ends the sentence "every such element is"; there must be some, and a plan."""
        cores, most_tiles = _spell("core", self.cores()), self._num_tiles[self._cores].max()
        if most_tiles == 1:
            return f"in the only tile of {cores}"
        if self.only_in_tails:
            return f"in the last tile of {cores}"
        return f"in {_spell('tile', self.tiles())} of {cores}"

    def details(self) -> str:
        """How much of the place in `summary` the elements fill, and what else they share."""
        assert self.plan
        if self.only_in_tails:
            room = self._tail_sizes[self._cores].sum()
        else:
            whole = np.cumsum(np.r_[0, self._tiles])[self._num_tiles - 1] * self.plan.tile_size
            room = (whole + self._tail_sizes * self._tiles[self._num_tiles - 1])[self._cores].sum()
        span = f"[{self.first}]" if self.count == 1 else f"[{self.first}] to [{self.last}]"
        facts = [f"{self.count:,} of the {room:,} elements there, at {span}"]
        if self.only_in_tails and self._depth < self._tail_sizes[self._cores].min() // 2:
            facts.append(f"within {self._depth:,} of a block's end")
        if self.count > 1 and len(self._values) == 1:
            facts.append(f"all hold {min(self._values)}")
        return "; ".join(facts)


class Profile:
    """The largest error in each of a bounded number of equal parts of an array."""

    def __init__(self, size: int) -> None:
        self.width = math.ceil(size / _PROFILE_BINS)
        self.largest = np.zeros(math.ceil(size / self.width))

    def add(self, start: int, error: np.ndarray) -> None:
        bins = np.arange(start // self.width, (start + error.size - 1) // self.width + 1)
        largest = np.maximum.reduceat(error, np.maximum(bins * self.width - start, 0))
        self.largest[bins] = np.maximum(self.largest[bins], largest)
