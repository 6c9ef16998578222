"""Show how a chip splits an operator's input into blocks and tiles."""

import argparse
import dataclasses
import json
import pathlib
from collections.abc import Iterator

import numpy as np

from jax_ascend_ops import tiling
from jax_ascend_ops._tiling.chips import resolve_soc

_PLOT_FORMATS = ("png", "svg", "pdf")
_MAX_PLOTTED_CORES = 1024
_MAX_OUTLINED_TILES = 128  # Per core; more would be thinner than their outlines.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", help="the operator's name, such as cos")
    parser.add_argument("size", type=int, help="the number of elements")
    parser.add_argument("--dtype", default="float32", help="the input's dtype (%(default)s)")
    parser.add_argument(
        "--soc",
        help="the chip's name (Ascend910B1); any label, with both --cores and --buffer-bytes",
    )
    parser.add_argument("--cores", type=int, help="replaces the chip's number of vector cores")
    parser.add_argument("--buffer-bytes", type=int, help="replaces the size of the chip's buffer")
    parser.add_argument(
        "--scratch-bytes", type=int, help="for hyperbolic operators (half of the buffer)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument(
        "--plot", metavar="FILE", help="also draw cores against tiles, as .png, .svg or .pdf"
    )


def main(args: argparse.Namespace) -> int:
    dtype, soc = _dtype(args.dtype), _chip(args)
    try:
        plan = tiling.plan(args.op, args.size, dtype, soc, scratch_bytes=args.scratch_bytes)
    except TypeError as error:  # The operator does not take this dtype.
        raise ValueError(error) from error
    if args.plot is not None:
        _plot(plan, pathlib.Path(args.plot))
    print(_as_json(plan) if args.json else "\n".join(_as_text(plan)))
    return 0


def _dtype(name: str) -> np.dtype:
    try:
        return np.dtype(name)
    except (TypeError, SyntaxError) as error:
        raise ValueError(
            f"unknown dtype {name!r}; use a name such as float32, float16, bfloat16 or int32"
        ) from error


def _chip(args: argparse.Namespace) -> tiling.Soc:
    given = {"cores": args.cores, "buffer_bytes": args.buffer_bytes}
    changes = {field: value for field, value in given.items() if value is not None}
    if changes == given:
        return tiling.Soc(args.soc or "custom", **changes)
    return dataclasses.replace(
        resolve_soc("Ascend910B1" if args.soc is None else args.soc), **changes
    )


def _load_balance(plan: tiling.Plan) -> float:
    """The mean load of all the chip's cores over that of the busiest."""
    largest = max((block.size for block in plan.blocks), default=0)
    return plan.size / (plan.soc.cores * largest) if largest else 0.0


def _title(plan: tiling.Plan) -> str:
    name = plan.soc.name if plan.soc.name.isprintable() else ascii(plan.soc.name)
    return f"{plan.op} of {plan.size} {plan.dtype} on {name}"


def _as_json(plan: tiling.Plan) -> str:
    report = {
        "op": plan.op,
        "size": plan.size,
        "dtype": plan.dtype.name,
        "soc": dataclasses.asdict(plan.soc),
        "tile_size": plan.tile_size,
        "tiling_data": plan.tiling_data(),
        "blocks": [block._asdict() for block in plan.blocks],
        "load_balance": _load_balance(plan),
    }
    return json.dumps(report, indent=2)


def _as_text(plan: tiling.Plan) -> Iterator[str]:
    yield f"{_title(plan)} ({plan.soc.cores} cores, {plan.soc.buffer_bytes} bytes of buffer each)"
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


def _plot(plan: tiling.Plan, path: pathlib.Path) -> None:
    """One bar for each core, as long as its block, with a last tile that is short set apart."""
    file_format = path.suffix[1:].lower()
    if file_format not in _PLOT_FORMATS:
        raise ValueError(f"--plot needs a file name that ends in .{', .'.join(_PLOT_FORMATS)}")
    if plan.soc.cores > _MAX_PLOTTED_CORES:
        raise ValueError(f"--plot draws at most {_MAX_PLOTTED_CORES} cores, not {plan.soc.cores}")
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    sizes = np.array([block.size for block in plan.blocks], np.int64)
    whole, tails = np.divmod(sizes, plan.tile_size)
    cores = np.arange(len(sizes))
    most_tiles = max((block.num_tiles for block in plan.blocks), default=1)

    figure = Figure(figsize=(8, min(2 + plan.soc.cores / 10, 12)), layout="constrained")
    axes = figure.subplots()
    axes.barh(cores, whole, color="C0", label="whole tiles")
    axes.barh(cores, tails / plan.tile_size, left=whole, color="C1", label="tail")
    if most_tiles <= _MAX_OUTLINED_TILES:
        axes.vlines(range(1, most_tiles), -0.5, plan.soc.cores - 0.5, color="white", linewidth=1)
    axes.set(xlim=(0, most_tiles), ylim=(plan.soc.cores - 0.5, -0.5), ylabel="core")
    axes.set_xlabel(f"tiles of {plan.tile_size} elements")
    axes.set_title(_title(plan), parse_math=False, usetex=False)  # The chip's name is the user's.
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if plan.blocks:
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, format=file_format)
