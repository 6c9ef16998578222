"""The one way to find the line of the user's program that an equation came from."""

import os
import pathlib
import sysconfig
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs

_JAX, _PACKAGE = pathlib.Path(jax.__file__).parent, pathlib.Path(__file__).parents[2]
_FRAMEWORK = f"{_JAX}{os.sep}", f"{_PACKAGE}{os.sep}"
_CORE = f"{_PACKAGE / '_core'}{os.sep}"
_BUILT_IN = f"{_JAX}{os.sep}", _CORE
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


class Line(NamedTuple):
    """A file and a line in it, or two Nones."""

    file: str | None
    line: int | None

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}" if self.file else "an unknown line"


def is_users(filename: str) -> bool:
    """Whether a file belongs to neither JAX, this package, nor any installed library."""
    return not filename.startswith((*_FRAMEWORK, *_INSTALLED, "<frozen"))


def line_of(traceback: Any) -> Line:
    """The innermost line of the user's own, or failing that, of a library's."""
    frames = [f for f in getattr(traceback, "frames", ()) if not f.file_name.startswith(_FRAMEWORK)]
    chosen = next((f for f in frames if is_users(f.file_name)), frames[0] if frames else None)
    return Line(chosen.file_name, chosen.line_num) if chosen else Line(None, None)


def users(tracebacks: Iterable[Any]) -> Any:
    """The first that has a line of the user's own, or else the first of all.

    On jax 0.12, a traceback from inside a `jit` ends at that `jit`.
    """
    given = list(tracebacks)
    own = (t for t in given if any(is_users(f.file_name) for f in getattr(t, "frames", ())))
    return next(own, given[0])


def is_built_in(body: Any) -> bool:
    """Whether it is a function of JAX's or an operator of ours.

    The bodies that `lax.map` and `fori_loop` make are not, as they only call the user's own.
    """
    file = str(jaxprs.opened(body).debug_info.func_filename)
    return file.startswith(_BUILT_IN) and "control_flow" not in file


def is_ours(body: Any) -> bool:
    """Whether it is an operator of ours, or a helper of one."""
    return str(jaxprs.opened(body).debug_info.func_filename).startswith(_CORE)


def caller_of(eqn: JaxprEqn, body: Any) -> Any:
    """The traceback to blame for all that is in this body of an equation, or None for its own.

    A built-in function is traced once, so its own equations hold the line of its first caller.
    """
    return eqn.source_info.traceback if is_built_in(body) else None
