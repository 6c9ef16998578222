"""The chips that a plan can be made for."""

import dataclasses

from jax_ascend_ops._tiling.counts import as_count

MAX_CORES = 65536  # A plan lists one block per core.


@dataclasses.dataclass(frozen=True)
class Soc:
    """A chip, as far as tiling is concerned.

    Attributes:
      name: A label; it has no effect on the split.
      cores: The number of vector cores, from 1 to 65536.
      buffer_bytes: The usable size of each core's unified buffer.
    """

    name: str
    cores: int
    buffer_bytes: int

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"a chip's name must be a string, not {self.name!r}")
        for field in ("cores", "buffer_bytes"):
            object.__setattr__(self, field, as_count(field, getattr(self, field), least=1))
        if self.cores > MAX_CORES:
            raise ValueError(f"cores must be at most {MAX_CORES}, got {self.cores}")


def _alike(stem: str, endings: str, cores: int, buffer_bytes: int) -> list[Soc]:
    return [Soc(stem + ending, cores, buffer_bytes) for ending in endings.split()]


# Ascend registers an operator's tiling for a family as a whole.
FAMILIES = {
    "310P": (*_alike("Ascend310P", "1", 10, 262144), *_alike("Ascend310P", "3 5 7", 8, 262144)),
    "910B": (
        *_alike("Ascend910B", "1 2 2C", 48, 196352),
        *_alike("Ascend910B", "3 4 4-1", 40, 196352),
    ),
    "910_93": (
        *_alike("Ascend910_", "9362 9363 9372", 40, 196352),
        *_alike("Ascend910_", "9381 9382 9391 9392", 48, 196352),
    ),
    "950": (
        Soc("Ascend950", 64, 253952),  # Our name for the 64-core chips.
        *_alike("Ascend950PR_", "950z", 8, 253952),
        *_alike("Ascend950PR_", "9579 957b 957bx 957c 957d", 56, 253952),
        *_alike("Ascend950PR_", "9589 958b", 64, 253952),
        *_alike("Ascend950PR_", "9599", 72, 253952),
        *_alike("Ascend950DT_", "950x 950y", 16, 253952),
        *_alike("Ascend950DT_", "9571 9572 9573 9574 9575 9576 9577 9578", 56, 253952),
        *_alike("Ascend950DT_", "9581 9582 9583 9584 9585 9586 9587 9588", 64, 253952),
        *_alike("Ascend950DT_", "9581x 9582x", 64, 253952),
        *_alike("Ascend950DT_", "9591 9592 9595 9596 95A1 95A2", 72, 253952),
    ),
    "350": (Soc("Ascend350_354f", 28, 253952), Soc("Ascend350_355e", 32, 253952)),
}
# Of these families we know the figures, but not which schemes Ascend registers for them.
UNCONFIRMED = ("350",)
CHIPS = tuple(chip for family in FAMILIES.values() for chip in family)
_BY_NAME = {chip.name.lower(): chip for chip in CHIPS}


def family_of(soc: Soc) -> str | None:
    """The family of a chip in the table; None for any other, or one whose figures are changed."""
    return next((name for name, family in FAMILIES.items() if soc in family), None)


def resolve_soc(soc: str | Soc) -> Soc:
    """The chip named `soc`, in any letter case, or `soc` itself if it is a `Soc`."""
    if isinstance(soc, Soc):
        return soc
    if isinstance(soc, str) and soc.lower() in _BY_NAME:
        return _BY_NAME[soc.lower()]
    raise ValueError(
        f"unknown soc {soc!r}; choose from {', '.join(chip.name for chip in CHIPS)}, "
        "or describe a chip by its cores and buffer bytes with tiling.Soc"
    )
