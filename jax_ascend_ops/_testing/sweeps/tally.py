"""Statistics of errors, gathered a piece at a time."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_ascend_ops._testing.references import judge, ulp

EDGES = (0.5, 0.75, 1.0, 2.0, 4.0, 16.0, math.inf)


@dataclasses.dataclass(frozen=True)
class SweepResult:
    """What a sweep found.

    Attributes:
      max_ulp: The largest error. It is at most 0.5 only if every result is correctly rounded.
      worst_input: An input with that error.
      count: How many results were judged.
      misrounded: How many of them are not the correctly rounded value.
      histogram: Maps the upper edge of each bin of errors, inclusive, to its count.
      by_binade: Maps e to the largest error for 2^e <= |x| < 2^(e+1). Zero and subnormals
        share the key below the first normal binade; infinities and NaN the one above the last.
      asymmetric: At how many x the operator's odd or even symmetry fails, bit for bit. It is
        None unless this is a float32 sweep, without a range, of an operator that has one.
    """

    max_ulp: float
    worst_input: float
    count: int
    misrounded: int
    histogram: dict[float, int]
    by_binade: dict[int, float] = dataclasses.field(repr=False)
    asymmetric: int | None = None


def json_number(value: float) -> float | str:
    """`value`, or its name where JSON has no such number."""
    return value if math.isfinite(value) else str(value)


def as_json(result: SweepResult) -> dict[str, Any]:
    """The result in plain JSON types, with the worst input in hexadecimal."""
    return dataclasses.asdict(result) | {
        "max_ulp": json_number(result.max_ulp),
        "worst_input": judge.short_hex(result.worst_input),
        "histogram": {f"{edge:g}": count for edge, count in result.histogram.items()},
        "by_binade": {str(e): json_number(error) for e, error in result.by_binade.items()},
    }


class Tally:
    """Accumulates errors a piece at a time, and gives their SweepResult."""

    def __init__(self) -> None:
        self.max_ulp = -1.0
        self.worst_input = math.nan
        self.worst_others: tuple[float, ...] = ()  # The operands after the first.
        self.count = 0
        self.over = dict.fromkeys(EDGES, 0)
        self.by_binade: dict[int, float] = {}
        self.asymmetric: int | None = None
        self.checksum = 0  # Kept only for a candidate that asks.

    def add_counts(self, errors: Any, largest: float, weight: int = 1) -> None:
        """Counts NumPy or JAX `errors`, each `weight` times; `largest` is their maximum."""
        self.count += weight * errors.size
        count_nonzero = errors.__array_namespace__().count_nonzero
        for edge in EDGES:
            if largest > edge:
                self.over[edge] += weight * int(count_nonzero(errors > edge))

    def add_binade(self, binade: int, largest: float) -> None:
        self.by_binade[binade] = max(largest, self.by_binade.get(binade, 0.0))

    def add_worst(self, error: float, x: float, *others: float) -> None:
        if error > self.max_ulp:
            self.max_ulp, self.worst_input, self.worst_others = error, x, others

    def add(self, x: np.ndarray, errors: ulp.Floats, *others: np.ndarray) -> None:
        """Takes in the errors at any inputs."""
        if x.size == 0:
            return
        info, wide, worst = jnp.finfo(x.dtype), ulp.widen(x), errors.argmax()
        self.add_worst(float(errors[worst]), float(wide[worst]), *(float(v[worst]) for v in others))
        self.add_counts(errors, errors[worst])
        lowest = info.minexp - 1
        binades = np.frexp(np.maximum(np.abs(wide), float(info.tiny) / 2))[1] - 1
        largest = np.full(info.maxexp + 1 - lowest, -1.0)
        np.maximum.at(largest, np.where(np.isfinite(wide), binades, info.maxexp) - lowest, errors)
        for index in np.flatnonzero(largest >= 0).tolist():
            self.add_binade(lowest + index, float(largest[index]))

    def merge(self, other: "Tally") -> None:
        self.add_worst(other.max_ulp, other.worst_input, *other.worst_others)
        self.count += other.count
        self.checksum += other.checksum
        for edge, count in other.over.items():
            self.over[edge] += count
        for binade, largest in other.by_binade.items():
            self.add_binade(binade, largest)
        if other.asymmetric is not None:
            self.asymmetric = (self.asymmetric or 0) + other.asymmetric

    def result(self) -> SweepResult:
        over = [self.count, *self.over.values()]
        return SweepResult(
            max_ulp=self.max_ulp,
            worst_input=self.worst_input,
            count=self.count,
            misrounded=self.over[0.5],
            histogram={edge: over[i] - over[i + 1] for i, edge in enumerate(EDGES)},
            by_binade=dict(sorted(self.by_binade.items())),
            asymmetric=self.asymmetric,
        )
