"""`--plot`: a file is proved possible before the work, and written only once it is drawn."""

import io
import os
import pathlib
from typing import Any

from jax_ascend_ops._cli import signals
from jax_ascend_ops._testing import plot


def check(path: pathlib.Path) -> None:
    """Raises unless a figure can be saved at `path`, which it leaves as it was."""
    figure = plot.new_figure(1, 1)
    # pgf is typeset by LaTeX, which may be absent and would run a title as commands.
    formats = [name for name in figure.canvas.get_supported_filetypes() if name != "pgf"]
    if path.suffix[1:].lower() not in formats:
        raise ValueError(f"--plot must end in one of .{', .'.join(formats)}, unlike {path}")
    _rendered(figure, path)
    existed = path.exists()
    with signals.held():
        try:
            path.open("ab").close()
        except OSError as error:
            raise ValueError(
                f"--plot must name a file that can be written, in a folder that exists: {error}"
            ) from None
        if not existed:
            os.unlink(path.resolve())


def save(figure: Any, path: pathlib.Path) -> None:
    content = _rendered(figure, path)
    with signals.held():
        path.write_bytes(content)


def _rendered(figure: Any, path: pathlib.Path) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower())
    return content.getvalue()
