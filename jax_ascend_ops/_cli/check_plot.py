"""Draws a dump's error by position, over the blocks and tails of a plan."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_ascend_ops._cli.check_report import Output
from jax_ascend_ops._testing import plot
from jax_ascend_ops._testing.ascend_checker.verdicts import Verdict
from jax_ascend_ops._tiling.planning import Plan

_MOST_MARKED_BLOCKS = 256  # More would be thinner than their edges.
_MOST_LABELS = 24
_UNITS = {"ulp": "ULP", "absolute": "absolute", "integer": "difference"}


def figure(outputs: Sequence[Output]) -> Any:
    """One panel for each output."""
    sheet = plot.new_figure(10, 0.5 + 3.5 * len(outputs))
    legend: dict[str, Any] = {}
    for axes, output in zip(sheet.subplots(len(outputs), squeeze=False).flat, outputs, strict=True):
        if output.verdict.plan:
            _draw_plan(axes, output.verdict.plan)
        _draw_errors(axes, output.verdict)
        plot.set_title(axes, output.title)
        legend |= dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    sheet.legend(legend.values(), legend, loc="outside lower center", ncols=5, frameon=False)
    return sheet


def _draw_errors(axes: Any, verdict: Verdict) -> None:
    errors, bound = verdict.profile.largest, verdict.rules.bound
    edges = np.minimum(np.arange(errors.size + 1) * verdict.profile.width, verdict.size)
    linear = bound if verdict.unit == "absolute" else 1.0
    # Past this the ticks of a logarithmic axis overflow, so the top of the panel stands for it.
    finite = np.minimum(errors[np.isfinite(errors)], 1e100)
    highest = max(finite.max(initial=0), bound if bound < 1e100 else 0, linear)
    if highest > 8 * linear:
        decades = math.log10(highest / linear)
        axes.set_yscale("symlog", linthresh=linear, linscale=max(1, decades / 8))
        axes.yaxis.get_major_locator().set_params(numticks=8)
        top = highest * 10 ** (decades / 12)
    else:
        top = 1.15 * highest
    axes.stairs(np.minimum(errors, top), edges, fill=True, color="C0", label="largest error")
    axes.stairs(np.minimum(errors, top), edges, color="C0", linewidth=0.6)  # Shows a lone spike.
    if (infinite := np.flatnonzero(np.isinf(errors))).size:
        middles = (edges[infinite] + edges[infinite + 1]) / 2
        axes.plot(
            middles, np.full(middles.size, top), "x", color="C3", clip_on=False, label="infinite"
        )
    if bound < top:
        axes.axhline(bound, color="black", linestyle="--", linewidth=1, label="bound")
    axes.set(xlim=(0, verdict.size), ylim=(0, top), xlabel="element")
    axes.set_ylabel(f"error ({_UNITS[verdict.unit]})")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _draw_plan(axes: Any, plan: Plan) -> None:
    blocks, upright = plan.blocks, {"transform": axes.get_xaxis_transform(), "zorder": 0}
    if len(blocks) <= _MOST_MARKED_BLOCKS:
        tails = [(b.offset + b.size - b.last_tile_size, b.last_tile_size) for b in blocks]
        axes.broken_barh(tails, (0, 1), color="C1", alpha=0.3, lw=0, label="last tile", **upright)
        starts = [block.offset for block in blocks]
        axes.vlines(starts, 0, 1, color="gray", linewidth=0.5, label="block's edge", **upright)
    labelled = range(0, len(blocks), math.ceil(len(blocks) / _MOST_LABELS))
    cores = axes.secondary_xaxis("top")
    cores.set_xticks([blocks[i].offset + blocks[i].size / 2 for i in labelled], map(str, labelled))
    cores.set_xlabel("core")
