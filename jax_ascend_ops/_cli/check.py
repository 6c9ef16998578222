"""Judge a kernel's dumped output, by ULP and by CANN's acceptance tests."""

import argparse
import math
import pathlib

import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._cli import (
    check_files,
    check_plot,
    check_report,
    chip_flags,
    dtypes,
    plot_files,
    shapes,
    terminal,
)
from jax_ascend_ops._core import modes
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._testing.ascend_checker import cann, golden, verdicts
from jax_ascend_ops._testing.sweeps import contract
from jax_ascend_ops._tiling import planning, schemes

_PIECE = 1 << 18
_LONGEST_TILE = 2**32 - 1  # Every scheme holds its tile length in a 32-bit field.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("op", help=f"one of {', '.join(_table.OPERATORS)}; with --golden, any label or none")
    add(
        "files",
        type=pathlib.Path,
        nargs="*",
        help="the kernel's inputs and then its outputs, as .npy or raw little-endian .bin",
    )
    add("--dtype", help="the type of raw data, such as float, half or bfloat16")
    add("--count", type=shapes.parse, metavar="N", help="judge only the first N elements")
    add(
        "--golden",
        type=pathlib.Path,
        action="append",
        default=[],
        metavar="FILE",
        help="compare with this file, not with our reference; once for each output",
    )
    limit = parser.add_mutually_exclusive_group().add_argument
    limit("--mode", choices=modes.MODES, help="use this mode's bound for an accelerator")
    limit("--max-ulp", type=float, help="use this bound; inf leaves CANN's test to decide")
    add("--standard", choices=cann.STANDARDS, help="CANN's test that decides (default: mere-mare)")
    add("--allow-flush", action="store_true", help="accept zero for any subnormal result")
    add("--worst", type=int, default=5, metavar="N", help="elements to list (default: 5)")
    chip_flags.add_arguments(parser, "say in which of this chip's blocks the wrong elements lie")
    add("--plan-as", metavar="OP", help="take the blocks and tiles from this operator's plan")
    add("--tile-size", type=int, metavar="N", help="the kernel's own tile length, in elements")
    add("--plot", type=pathlib.Path, metavar="FILE", help="draw error by position")
    add("--json", action="store_true", help="print the result as JSON")


def _wants_plan(args: argparse.Namespace) -> bool:
    return chip_flags.given(args) or args.tile_size is not None


def _check_flags(args: argparse.Namespace, operator: Operator | None) -> None:
    for flag, value in (("--max-ulp", args.max_ulp), ("--worst", args.worst)):
        if value is not None and not value >= 0:
            raise ValueError(f"{flag} must be zero or more, not {value}")
    if args.count is not None and not math.prod(args.count):
        raise ValueError("--count must be at least 1")
    if args.tile_size is not None and not 1 <= args.tile_size <= _LONGEST_TILE:
        raise ValueError(f"--tile-size must be from 1 to {_LONGEST_TILE}, not {args.tile_size}")
    if args.mode and args.golden:
        raise ValueError("a mode's bound is on the true value; with --golden, use --max-ulp")
    if args.mode and operator and not operator.exact and args.mode not in operator.modes:
        choices = ", ".join(operator.modes)
        raise ValueError(f"{operator.name} has no mode {args.mode}; choose from {choices}")
    if args.plan_as:
        _table.operator_named(args.plan_as)
    if args.plan_as and not _wants_plan(args):
        raise ValueError("--plan-as needs a chip to plan for; add --soc")


def _rules(args: argparse.Namespace, reference: Operator | None, dtype: np.dtype) -> verdicts.Rules:
    """The bound and the standard that decide, against a reference or against golden files."""
    mode = args.mode or modes.DEFAULT_MODE
    if args.max_ulp is not None:
        rules = verdicts.Rules(args.max_ulp, contract.Allowances(args.allow_flush))
    elif golden.is_integer(dtype):
        rules = verdicts.Rules(0.0)
    elif reference:
        rules = verdicts.promised_rules(reference, mode, dtype, args.allow_flush)
    else:
        rules = verdicts.Rules(math.inf, contract.Allowances(args.allow_flush))

    unbounded = rules.bound == math.inf
    if dtype.name not in cann.LIMITS:
        if unbounded:
            raise ValueError(
                f"{'--golden alone' if args.max_ulp is None else '--max-ulp=inf'} checks nothing, "
                f"as CANN has no test for {dtype}; give a finite --max-ulp"
            )
        return rules
    if dtype.itemsize == 1 and not (args.standard or unbounded):
        return rules  # Scripts rely on the bound alone deciding for 8-bit floats.
    return rules._replace(standard=args.standard or cann.DEFAULT_STANDARD)


def _plan(args: argparse.Namespace, label: str, size: int, dtype: np.dtype) -> planning.Plan | None:
    if not _wants_plan(args):
        return None
    name = args.plan_as or label
    model = _table.OPERATORS.get(name)
    scheme = model.scheme if model else schemes.BIG_AND_SMALL_CORES
    if args.scratch_bytes is not None:
        scheme = scheme.lent(args.scratch_bytes)
    if args.tile_size is not None:
        scheme = scheme.tiled(args.tile_size)
    return planning.plan(name, scheme, size, dtype, chip_flags.chip(args))


def _plan_notes(args: argparse.Namespace, plan: planning.Plan | None) -> list[str]:
    """Where the plan is not Ascend's, or is not what a flag asked for."""
    if plan is None:
        return []
    notes = ([] if plan.registered else [plan.notes[0]]) + chip_flags.notes(args, plan)
    if args.tile_size is not None:
        sizes = {"--buffer-bytes": args.buffer_bytes, "--scratch-bytes": args.scratch_bytes}
        idle = [flag for flag, value in sizes.items() if value is not None]
        notes += [f"{flag} has no effect, since --tile-size sets the tile." for flag in idle]
    elif args.cores is not None and len(plan.blocks) < args.cores:
        notes.append(
            "If the kernel uses more, give its --tile-size: big and small cores (--plan-as=cos) "
            "share out any array that is longer than one tile."
        )
    return notes


def main(args: argparse.Namespace) -> int:
    label, paths = check_files.label_and_paths(args.op, args.files, bool(args.golden))
    operator = _table.OPERATORS.get(label)
    reference = None if args.golden else operator
    _check_flags(args, operator)
    terminal.require_tools(reference=reference is not None)
    if args.plot:
        plot_files.check(args.plot)

    dtype = (
        None if args.dtype is None else dtypes.named(args.dtype, dtypes.FLOATS + dtypes.INTEGERS)
    )
    count = None if args.count is None else math.prod(args.count)
    files = check_files.open_all(operator, paths, args.golden, dtype, count)
    dtype, size = files.outputs[0].dtype, files.size
    rules, plan = _rules(args, reference, dtype), _plan(args, label, size, dtype)

    names = [part.name for part in operator.results] if operator else [label] * len(files.outputs)
    notes = _plan_notes(args, plan)
    results = [
        check_report.Output(
            name, file, verdicts.Verdict(rules, dtype, size, args.worst, plan), notes
        )
        for name, file in zip(names, files.outputs, strict=True)
    ]
    with terminal.progress(label, size) as bar:
        for start in range(0, size, _PIECE):
            stop = min(start + _PIECE, size)
            operands = [file.read(start, stop) for file in files.inputs]
            if reference:
                truths = golden.truths(reference, *operands)
            else:
                truths = [golden.as_truth(file.read(start, stop)) for file in files.goldens]
            for output, truth in zip(results, truths, strict=True):
                output.verdict.add(operands, output.file.read(start, stop), truth, not reference)
            bar.update(stop - start)

    print(check_report.as_json(results) if args.json else check_report.as_text(results))
    if args.plot:
        plot_files.save(check_plot.figure(results), args.plot)
    return 0 if all(output.verdict.passed for output in results) else 1
