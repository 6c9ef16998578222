"""What every subcommand shows its user in the same way."""

import contextlib
from collections.abc import Iterator
from typing import Any

from jax_ascend_ops._cli import signals
from jax_ascend_ops._testing import extras

PROGRAM = "jax-ascend-ops"


def printable(text: object) -> str:
    """A user's text with its control and invisible characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def require_tools(*, reference: bool = True) -> None:
    """Fails at once for a missing package, which some data would need only much later."""
    extras.require("tqdm", "the progress bar")
    if reference:
        extras.require("gmpy2", "the precise reference")


@contextlib.contextmanager
def progress(label: str, total: int) -> Iterator[Any]:
    """A progress bar on stderr, drawn only if that is a terminal."""
    bar = extras.require("tqdm", "the progress bar").tqdm(
        desc=printable(label), total=total, unit="", unit_scale=True, leave=False, disable=None
    )
    with signals.tidying(bar.close):
        yield bar
