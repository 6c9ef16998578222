"""Which of JAX's transformations are tracing the caller."""

from collections.abc import Iterator
from typing import Any

from jax.extend import core


def current() -> list[Any]:
    """The traces in progress, from the innermost out."""
    with core.take_current_trace() as trace:
        return list(around(trace))


def around(trace: Any) -> Iterator[Any]:
    """This trace, and those that enclose it."""
    while trace is not None:
        yield trace
        trace = getattr(trace, "parent_trace", None)
