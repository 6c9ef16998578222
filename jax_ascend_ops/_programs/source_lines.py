"""Finds the line of the user's program that an equation came from."""

import pathlib
import sysconfig
from typing import Any

import jax

_FRAMEWORK = tuple(
    f"{folder}/"
    for folder in (pathlib.Path(jax.__file__).parent, pathlib.Path(__file__).parents[1])
)
_INSTALLED = tuple(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib", "platlib"))


def is_users(filename: str) -> bool:
    """Whether a file belongs to neither JAX, this package, nor any installed library."""
    return not filename.startswith((*_FRAMEWORK, *_INSTALLED, "<frozen"))


def line_of(traceback: Any) -> tuple[str | None, int | None]:
    """The innermost file and line of the user's own; failing that, a library's, or two Nones."""
    frames = [f for f in getattr(traceback, "frames", ()) if not f.file_name.startswith(_FRAMEWORK)]
    chosen = next((f for f in frames if is_users(f.file_name)), frames[0] if frames else None)
    return (chosen.file_name, chosen.line_num) if chosen else (None, None)


def is_built_in(jaxpr: Any) -> bool:
    """Whether it is a function of JAX's or of ours, so that its caller's line is to be blamed.

    A jitted function is traced once, so its own equations hold the line of its first caller.
    """
    return str(jaxpr.debug_info.func_filename).startswith(_FRAMEWORK)
