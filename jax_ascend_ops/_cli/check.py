"""Judge a kernel's dumped output, by ULP and by CANN's acceptance test."""

import argparse
import dataclasses
import json
import pathlib
from typing import Any

import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._cli import array_files
from jax_ascend_ops._cli.array_files import ArrayFile
from jax_ascend_ops._core import modes
from jax_ascend_ops._testing import cann, judge, references, tally, terms, ulp

_PIECE = 1 << 18


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("op", help=f"one of {', '.join(_table.UNARY)}")
    add("input", type=pathlib.Path, help="the kernel's input, as .npy or raw little-endian .bin")
    add("output", type=pathlib.Path, nargs="+", help="its output; for sincos, sine then cosine")
    add("--dtype", help="the type of raw data, such as float16 or bfloat16")
    limit = parser.add_mutually_exclusive_group().add_argument
    limit("--mode", choices=modes.MODES, help="use this mode's bound for an accelerator")
    limit("--max-ulp", type=float, help="use this bound; inf leaves CANN's test to decide")
    add("--allow-flush", action="store_true", help="accept zero for any subnormal result")
    add("--worst", type=int, default=5, metavar="N", help="elements to list (default: 5)")
    add("--json", action="store_true", help="print the result as JSON")


@dataclasses.dataclass
class _Verdict:
    """How one output fared."""

    name: str
    path: pathlib.Path
    bound: float
    count: int = 0
    beyond_limit: int = 0
    misrounded: int = 0
    over_bound: int = 0
    max_ulp: float = 0.0
    worst: list[judge.Element] = dataclasses.field(default_factory=list)
    cann_result: cann.CannResult | None = None

    @property
    def passed(self) -> bool:
        return not self.over_bound and (self.cann_result is None or self.cann_result.passed)


def _open(args: argparse.Namespace, names: tuple[str, ...]) -> list[ArrayFile]:
    if len(args.output) != len(names):
        raise ValueError(
            f"{args.op} needs one output file for {' and one for '.join(names)}, "
            f"but got {len(args.output)}"
        )
    dtype = None if args.dtype is None else array_files.dtype_named(args.dtype)
    x, *outputs = (array_files.open_array(path, dtype) for path in (args.input, *args.output))
    for y in outputs:
        if y.dtype != x.dtype:
            raise ValueError(f"unequal types: {x.path} holds {x.dtype}, {y.path} holds {y.dtype}")
        if y.size != x.size:
            raise ValueError(
                f"unequal lengths: {x.path} has {x.size} elements, {y.path} has {y.size}"
            )
        axes = [[n for n in file.shape if n > 1] for file in (x, y)]
        if axes[0] != axes[1] and min(map(len, axes)) > 1:
            raise ValueError(f"unequal shapes: {x.path} is {x.shape}, {y.path} is {y.shape}")
    return [x, *outputs]


def _judge(
    verdict: _Verdict, source: ArrayFile, output: ArrayFile, conditions: terms.Terms, listed: int
) -> None:
    (reference,) = references.resolve(verdict.name)
    total = largest = 0.0
    for start in range(0, source.size, _PIECE):
        x, got = (file.read(start, start + _PIECE) for file in (source, output))
        exact = judge.exact_values(reference, x)
        error, counted = conditions.apply(x, got, judge.errors(got, exact, conditions.allow_flush))
        verdict.count += x.size
        verdict.beyond_limit += int(np.count_nonzero(~counted))
        verdict.misrounded += int(np.count_nonzero(error > 0.5))
        verdict.over_bound += int(np.count_nonzero(error > verdict.bound))
        verdict.max_ulp = max(verdict.max_ulp, float(error.max()))
        worst = verdict.worst + judge.worst_elements(x, got, exact, error, listed, start)
        verdict.worst = sorted(worst, key=lambda element: -element.error)[:listed]
        # Against unrounded values, even a perfect float16 result can fail CANN's test near zero.
        relative = cann.relative_errors(got, ulp.nearest(exact, got.dtype))
        total, largest = total + float(relative.sum()), max(largest, float(relative.max()))
    verdict.worst = [element for element in verdict.worst if element.error > 0]
    if threshold := cann.THRESHOLDS.get(source.dtype.name):
        verdict.cann_result = cann.CannResult(total / source.size, largest, threshold)


def _as_json(verdict: _Verdict) -> dict[str, Any]:
    def numbers(record: Any) -> dict[str, Any]:
        return {key: tally.json_number(value) for key, value in vars(record).items()}

    result = verdict.cann_result
    return {
        "op": verdict.name,
        "file": str(verdict.path),
        "passed": verdict.passed,
        "count": verdict.count,
        "bound": tally.json_number(verdict.bound),
        "max_ulp": tally.json_number(verdict.max_ulp),
        "misrounded": verdict.misrounded,
        "over_bound": verdict.over_bound,
        "beyond_limit": verdict.beyond_limit,
        "cann": result and numbers(result) | {"passed": result.passed},
        "worst": [numbers(element) for element in verdict.worst],
    }


def _as_text(verdict: _Verdict, dtype: np.dtype) -> str:
    lines = [
        f"{verdict.path}: {verdict.count:,} {dtype} results of {verdict.name}",
        f"ULP   {'FAILED' if verdict.over_bound else 'passed'}: "
        f"max {judge.spell_error(verdict.max_ulp)}, {verdict.over_bound:,} over the bound of "
        f"{verdict.bound:g}, {verdict.misrounded:,} misrounded",
    ]
    if verdict.beyond_limit:
        lines.append(f"      {verdict.beyond_limit:,} inputs lie beyond the range of this bound")
    if result := verdict.cann_result:
        lines.append(
            f"CANN  {'passed' if result.passed else 'FAILED'}: "
            f"MERE {result.mere:.3g} (limit {result.threshold:.3g}), "
            f"MARE {result.mare:.3g} (limit {10 * result.threshold:.3g})"
        )
    else:
        lines.append(f"CANN  has no test for {dtype}")
    if verdict.worst:
        lines += ["worst elements:", *(f"  {element}" for element in verdict.worst)]
    return "\n".join(lines)


def main(args: argparse.Namespace) -> int:
    names = references.part_names(args.op)
    for flag, value in (("--max-ulp", args.max_ulp), ("--worst", args.worst)):
        if value is not None and not value >= 0:
            raise ValueError(f"{flag} must be zero or more, not {value}")
    source, *outputs = _open(args, names)
    mode = args.mode or modes.DEFAULT_MODE
    if args.max_ulp is None:
        bound = _table.OPERATORS[args.op].bound(mode, source.dtype, "accelerator")
        conditions = terms.terms_for(args.op, mode, source.dtype, args.allow_flush)
    elif args.max_ulp == np.inf and source.dtype.name not in cann.THRESHOLDS:
        raise ValueError(f"--max-ulp=inf checks nothing, as CANN has no test for {source.dtype}")
    else:
        bound, conditions = args.max_ulp, terms.Terms(args.allow_flush)

    verdicts = [_Verdict(name, y.path, bound) for name, y in zip(names, outputs, strict=True)]
    for verdict, output in zip(verdicts, outputs, strict=True):
        _judge(verdict, source, output, conditions, args.worst)

    passed = all(verdict.passed for verdict in verdicts)
    if args.json:
        results = [_as_json(verdict) for verdict in verdicts]
        print(json.dumps({"dtype": str(source.dtype), "passed": passed, "outputs": results}))
    else:
        print("\n\n".join(_as_text(verdict, source.dtype) for verdict in verdicts))
    return 0 if passed else 1
