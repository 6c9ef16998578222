"""A size or a shape, as it is typed."""

import argparse
import re

HELP = "the number of elements, or a shape such as 8x2048 or 8,2048"
_MOST_AXES = 64  # NumPy's limit.


def parse(text: str) -> tuple[int, ...]:
    """The length of each axis; for argparse's `type`."""
    parts = re.split(r"\s*[xX×*,]\s*", re.sub(r"^[(\[](.*?),?[)\]]$", r"\1", text.strip()).strip())
    try:
        shape = tuple(map(int, parts))
    except ValueError:
        raise argparse.ArgumentTypeError(f"invalid int in {text!r}; give {HELP}") from None
    if min(shape) < 0:
        raise argparse.ArgumentTypeError(f"must not be negative, unlike {text!r}")
    if any(re.match(r"0\d", part) for part in parts[1:]):
        raise argparse.ArgumentTypeError(
            f"{text!r} seems to have thousands separators, but commas part the axes of a shape; "
            f"write a size as {''.join(parts)}"
        )
    if text.strip().lower().startswith("0x"):
        raise argparse.ArgumentTypeError(
            f"{text!r} could be hexadecimal; write a size in decimal, or an empty shape with commas"
        )
    if len(shape) > _MOST_AXES:
        raise argparse.ArgumentTypeError(f"at most {_MOST_AXES} axes are allowed, not {len(shape)}")
    return shape


def spell(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
