"""Show how a chip splits an operator's input into blocks and tiles."""

import argparse
import dataclasses
import json
import math
import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jax_ascend_ops import tiling
from jax_ascend_ops._cli import chip_flags, dtypes, plot_files, shapes, terminal
from jax_ascend_ops._testing import plot

_MAX_PLOTTED_CORES = 1024
_MAX_OUTLINED_TILES = 128  # Per core; more would be thinner than their outlines.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("op", help="the operator's name, such as cos")
    add("size", type=shapes.parse, help=shapes.HELP)
    add("--dtype", default="float32", help="such as float, half or int32 (default: float32)")
    chip_flags.add_arguments(parser, f"the chip's name (default: {chip_flags.DEFAULT})")
    add("--json", action="store_true", help="print JSON, for scripts")
    add("--plot", type=pathlib.Path, metavar="FILE", help="also draw cores against tiles")


def main(args: argparse.Namespace) -> int:
    shape, dtype, soc = args.size, dtypes.named(args.dtype), chip_flags.chip(args)
    try:
        plan = tiling.plan(args.op, math.prod(shape), dtype, soc, scratch_bytes=args.scratch_bytes)
    except TypeError as error:  # The operator does not take this dtype.
        raise ValueError(error) from error
    plan = dataclasses.replace(plan, notes=(*plan.notes, *chip_flags.notes(args, plan)))
    if args.plot:
        plot_files.check(args.plot)
        plot_files.save(_figure(plan, shape), args.plot)
    print(_as_json(plan, shape) if args.json else "\n".join(_as_text(plan, shape)))
    return 0


def _load_balance(plan: tiling.Plan) -> float:
    """The mean load of all the chip's cores over that of the busiest."""
    largest = max((block.size for block in plan.blocks), default=0)
    return plan.size / (plan.soc.cores * largest) if largest else 0.0


def _title(plan: tiling.Plan, shape: tuple[int, ...]) -> str:
    size = f"{shapes.spell(shape)} = {plan.size}" if len(shape) > 1 else plan.size
    return f"{plan.op} of {size} {plan.dtype} on {terminal.printable(plan.soc.name)}"


def _as_json(plan: tiling.Plan, shape: tuple[int, ...]) -> str:
    report = {
        "op": plan.op,
        "size": plan.size,
        "shape": shape,
        "dtype": plan.dtype.name,
        "soc": dataclasses.asdict(plan.soc),
        "tile_size": plan.tile_size,
        "tiling_data": plan.tiling_data(),
        "blocks": [block._asdict() for block in plan.blocks],
        "load_balance": _load_balance(plan),
        "registered": plan.registered,
        "notes": plan.notes,
    }
    return json.dumps(report, indent=2)


def _as_text(plan: tiling.Plan, shape: tuple[int, ...]) -> Iterator[str]:
    chip = f"{plan.soc.cores} cores, {plan.soc.buffer_bytes} bytes of buffer each"
    yield f"{_title(plan, shape)} ({chip})"
    yield from plan.notes
    yield ""
    for name, value in plan.tiling_data().items():
        yield f"{name:<22}{value:>10}"
    yield ""
    rows = [("core", "offset", "size", "tiles", "last tile")]
    rows += [(core, *block) for core, block in enumerate(plan.blocks)]  # type: ignore[misc]
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(f"{cell:>{width}}" for cell, width in zip(row, widths, strict=True))
    yield ""
    used = f"{len(plan.blocks)} of {plan.soc.cores} cores"
    yield f"load balance: {_load_balance(plan):.2%}, on {used}"


def _figure(plan: tiling.Plan, shape: tuple[int, ...]) -> Any:
    """One bar for each core, as long as its block, with a last tile that is short set apart."""
    if plan.soc.cores > _MAX_PLOTTED_CORES:
        raise ValueError(f"--plot draws at most {_MAX_PLOTTED_CORES} cores, not {plan.soc.cores}")
    sizes = np.array([block.size for block in plan.blocks], np.int64)
    whole, tails = np.divmod(sizes, plan.tile_size)
    cores = np.arange(len(sizes))
    most_tiles = max((block.num_tiles for block in plan.blocks), default=1)

    figure = plot.new_figure(8, min(2 + plan.soc.cores / 10, 12))
    axes = figure.subplots()
    axes.barh(cores, whole, color="C0", label="whole tiles")
    axes.barh(cores, tails / plan.tile_size, left=whole, color="C1", label="tail")
    if most_tiles <= _MAX_OUTLINED_TILES:
        axes.vlines(range(1, most_tiles), -0.5, plan.soc.cores - 0.5, color="white", linewidth=1)
    axes.set(xlim=(0, most_tiles), ylim=(plan.soc.cores - 0.5, -0.5), ylabel="core")
    axes.set_xlabel(f"tiles of {plan.tile_size} elements")
    plot.set_title(axes, _title(plan, shape))
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    if plan.blocks:
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
