"""Measure an operator's error on every input, and hold it to its bound."""

import argparse
import contextlib
import json
import pathlib
import pkgutil
from collections.abc import Iterator

import jax
import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._cli import dtypes, plot_files, terminal
from jax_ascend_ops._core import modes
from jax_ascend_ops._testing import plot, references
from jax_ascend_ops._testing.references import judge
from jax_ascend_ops._testing.sweeps import checksums, contract, float32_sweep, measure, tally

_SAMPLES = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("op", help=f"one of {', '.join(_table.UNARY)}")
    add("--dtype", default="float32", help="a floating-point type (default: float32)")
    add("--mode", choices=modes.MODES, help=f"default: {modes.DEFAULT_MODE}")
    add("--stride", type=int, metavar="N", help="try one bit pattern in N, not all of them")
    add("--samples", type=int, metavar="N", help=f"float64 inputs to draw (default: {_SAMPLES})")
    add("--impl", metavar="MODULE:NAME", help="measure this function, such as jax.numpy:cos")
    add("--allow-flush", action="store_true", help="accept zero for any subnormal result")
    add("--json", action="store_true", help="print the result as JSON")
    add("--plot", type=pathlib.Path, metavar="FILE", help="draw error against magnitude")


def _check_arguments(args: argparse.Namespace, dtype: np.dtype) -> None:
    if _table.operator_named(args.op, _table.UNARY).exact and args.mode:
        raise ValueError(f"{args.op} is exact, and takes no --mode")
    _table.UNARY[args.op].check_mode(args.mode or modes.DEFAULT_MODE, dtype)
    if dtype == np.float64 and args.stride is not None:
        raise ValueError("float64 is sampled, not swept; use --samples, not --stride")
    if dtype != np.float64 and args.samples is not None:
        raise ValueError(f"{dtype} is swept, not sampled; use --stride, not --samples")
    for flag, value in (("--stride", args.stride), ("--samples", args.samples)):
        if value is not None and value < 1:
            raise ValueError(f"{flag} must be at least 1, not {value}")


@contextlib.contextmanager
def _blaming(spec: str | None) -> Iterator[None]:
    """Reports a fault of the user's function as bad input, not as a broken bound."""
    try:
        yield
    except Exception as error:
        if spec is None:
            raise
        raise ValueError(
            f"cannot use --impl={spec}, which must be an importable MODULE:NAME that maps an "
            f"array to an array: {type(error).__name__}: {error}"
        ) from None


def _measure(
    args: argparse.Namespace, candidate: contract.Candidate, dtype: np.dtype
) -> tally.Tally:
    parts = references.resolve(args.op)
    if dtype == np.float32:
        chunks = float32_sweep.plan([candidate], parts, args.stride or 1)
        with terminal.progress(args.op, sum(c.length * len(c.signs) for c in chunks)) as bar:
            tallies = float32_sweep.run([candidate], parts, chunks, bar.update)
    elif dtype == np.float64:
        tallies = [tally.Tally()]
        with terminal.progress(args.op, args.samples or _SAMPLES) as bar:
            for size, seed in measure.sample_pieces(args.samples or _SAMPLES):
                x = measure.sample_piece(args.op, size, seed)
                exacts = [references.precise_values(part, x) for part in parts]
                measure.tally_inputs([candidate], x, exacts, tallies)
                bar.update(size)
    else:
        tallies = measure.narrow_tallies([candidate], parts, dtype, args.stride or 1)
    return tallies[0]


def _report(result: tally.SweepResult, coverage: str, limit: float) -> list[str]:
    if limit < np.inf:
        coverage += f", |x| <= {limit:g}"
    lines = [
        f"results      {result.count:,} ({coverage})",
        f"max error    {judge.spell_error(result.max_ulp)} ULP",
        f"worst input  {judge.spell(result.worst_input)}",
        f"misrounded   {result.misrounded:,}",
    ]
    for low, high in zip(tally.EDGES, tally.EDGES[1:], strict=False):
        if count := result.histogram[high]:
            lines.append(f"  {f'{low:g} to {high:g}':<12} {count:,}")
    return lines


def main(args: argparse.Namespace) -> int:
    dtype = dtypes.named(args.dtype, dtypes.FLOATS)
    _check_arguments(args, dtype)
    terminal.require_tools()
    if args.plot:
        plot_files.check(args.plot)
    mode = args.mode or modes.DEFAULT_MODE
    allowances = contract.allowances_for(args.op, mode, dtype, args.allow_flush)
    platform = jax.default_backend()
    bound = _table.OPERATORS[args.op].bound(mode, dtype, platform)

    with _blaming(args.impl):
        if args.impl is None:
            fn = contract.public_operator(args.op, mode)
        else:
            fn = pkgutil.resolve_name(args.impl)
            judge.evaluate(fn, np.ones(8, dtype), len(references.part_names(args.op)))
        found = _measure(args, contract.Candidate(fn, allowances, mode == modes.ROUNDED), dtype)

    result = found.result()
    checksum = checksums.spelled(found.checksum) if mode == modes.ROUNDED else None
    breach = contract.breach(result.max_ulp, result.worst_input, result.asymmetric, bound)
    exhaustive = dtype != np.float64 and (args.stride or 1) == 1
    impl = args.impl or f"jax_ascend_ops:{args.op}"
    moded = not _table.UNARY[args.op].exact
    title = ", ".join([impl, str(dtype), *([mode] if moded else []), f"on {platform}"])
    if args.json:
        facts = {"op": args.op, "impl": impl, "dtype": str(dtype), "mode": mode if moded else None}
        facts |= {"platform": platform, "exhaustive": exhaustive, "bound": bound}
        facts |= {"checksum": checksum} if checksum else {}
        print(json.dumps(facts | {"passed": breach is None} | tally.as_json(result)))
    else:
        partial = "sampled" if dtype == np.float64 else f"stride {args.stride}"
        lines = _report(result, "every input" if exhaustive else partial, allowances.limit)
        lines += [f"checksum     {checksum}"] if checksum else []
        verdict = f"FAILED: {breach}" if breach else f"passed: the bound is {bound:g} ULP"
        print("\n".join([title, *lines, verdict]))
    if args.plot:
        figure = plot.new_figure(8, 4.5)
        axes = figure.subplots()
        axes.axhline(bound, color="gray", linestyle="--", label="bound")
        gaps = dict.fromkeys(range(min(result.by_binade), max(result.by_binade)), np.nan)
        plot.draw(axes, title, {"measured": gaps | result.by_binade})
        axes.legend()
        plot_files.save(figure, args.plot)
    return 1 if breach else 0
