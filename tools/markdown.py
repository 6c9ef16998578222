"""Markdown for the generated parts of the docs."""

import pathlib
from collections.abc import Iterable, Sequence

END = "<!-- End of what is generated. -->"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def regenerated(page: pathlib.Path, marker: str, blocks: Iterable[str]) -> str:
    """The text of `page` with `blocks` in place of whatever follows `marker`."""
    introduction = page.read_text(encoding="utf-8").partition(marker)[0]
    return "\n\n".join([introduction + marker, *blocks]) + "\n"


def regenerated_within(page: pathlib.Path, marker: str, blocks: Iterable[str]) -> str:
    """The text of `page` with `blocks` in place of what lies between `marker` and `END`."""
    rest = page.read_text(encoding="utf-8").partition(END)[2]
    return regenerated(page, marker, [*blocks, END]).rstrip("\n") + rest
