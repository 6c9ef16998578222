"""Draws error against magnitude."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_ascend_ops._testing import extras


def new_figure(width: float, height: float) -> Any:
    """A matplotlib figure that needs no display; sizes are in inches."""
    module = extras.require("matplotlib.figure", "plots")
    return module.Figure(figsize=(width, height), layout="constrained")


def set_title(axes: Any, title: str) -> None:
    """A title may hold a user's words, which must not be read as TeX."""
    axes.set_title(title, parse_math=False, usetex=False)


def draw(axes: Any, title: str, curves: Mapping[str, Mapping[int, float]]) -> None:
    """Draws each `by_binade` as steps; an infinite error is a cross on the top edge."""
    for label, by_binade in curves.items():
        binades, errors = np.array(list(by_binade)), np.array(list(by_binade.values()), float)
        (line,) = axes.step(binades, errors, where="post", label=label, linewidth=1.1)
        if (wrong := binades[np.isinf(errors)]).size:
            top = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(wrong, np.ones(wrong.size), "x", color=line.get_color(), **top)
    if axes.get_ylim()[1] > 8:
        axes.set_yscale("symlog", linthresh=1)
    axes.set_ylim(bottom=0)
    set_title(axes, title)
    axes.set_xlabel("log₂ |x|")
    axes.set_ylabel("largest error (ULP)")
    axes.grid(alpha=0.3)
