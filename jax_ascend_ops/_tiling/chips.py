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


CHIPS = (
    Soc("Ascend310P1", 8, 262144),
    Soc("Ascend310P3", 7, 262144),
    Soc("Ascend910B1", 48, 196352),
    Soc("Ascend910B2", 48, 196352),
    Soc("Ascend910B3", 40, 196352),
    Soc("Ascend910B4", 40, 196352),
    Soc("Ascend950", 64, 253952),
)
_BY_NAME = {chip.name.lower(): chip for chip in CHIPS}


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
