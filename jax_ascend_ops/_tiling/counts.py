"""Integer helpers for plans."""

import operator
from typing import Any


def as_count(name: str, value: Any, *, least: int) -> int:
    """`value` as a Python int, which cannot overflow, or an error that names it."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    count = operator.index(value)
    if count < least:
        rule = f"must be at least {least}" if least else "must not be negative"
        raise ValueError(f"{name} {rule}, got {count}")
    return count


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def cut(size: int, piece: int) -> tuple[int, int]:
    """How many pieces cover `size` elements, and what the last holds: 0 only if `size` is."""
    count = ceil_div(size, piece)
    return count, size - max(count - 1, 0) * piece
