"""Whether a plan is one that Ascend registers for the chip, or ours."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jax_ascend_ops._tiling import chips

FLOATS = ("float16", "bfloat16", "float32")


@dataclasses.dataclass(frozen=True)
class Registration:
    """What Ascend has for one operator on some chips.

    Attributes:
      family: The chips, as a key of `chips.FAMILIES`; None for all of them.
      dtypes: The types that Ascend's operator takes.
      difference: How Ascend's split departs from the scheme that holds this, if it does.
      inferred: The types whose number of buffers no published case confirms.
    """

    family: str | None
    dtypes: tuple[str, ...] = FLOATS
    difference: str = ""
    inferred: tuple[str, ...] = ()


def origin(
    op: str, scheme: str, registrations: Sequence[Registration], dtype: np.dtype, soc: chips.Soc
) -> tuple[bool, str]:
    """Whether Ascend registers this very plan, and a sentence that says whose it is."""
    ours = f"This plan ({scheme}) is our extension"
    family = chips.family_of(soc)
    if family in chips.UNCONFIRMED:
        return False, f"{ours}: which schemes the {family} family registers is not confirmed."
    if not registrations:
        return False, f"{ours}: we model no tiling of Ascend's for this operator."
    entry = next((each for each in registrations if each.family in (None, family)), None)
    if entry is None:
        homes = " and ".join(f"the {e.family} family" for e in registrations if not e.difference)
        chip = f"the {family} family" if family else "a chip with figures of your own"
        return False, f"{ours}: Ascend registers it for {op} on {homes}, not on {chip}."
    if dtype.name not in entry.dtypes:
        return False, f"{ours}: Ascend's {op} takes {', '.join(entry.dtypes)}, not {dtype}."
    where = f" on the {family} family" if entry.family else ""
    if entry.difference:
        return False, f"This plan ({scheme}) differs from Ascend's{where}: {entry.difference}."
    doubt = "; its number of buffers is inferred" if dtype.name in entry.inferred else ""
    return True, f"Ascend registers this plan ({scheme}) for {op}{where}{doubt}."
