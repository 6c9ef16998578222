"""Measures every operator against its bound, and regenerates docs/accuracy.md.

Run it as `python -m tools.prove`, once for each jax version and device. Results are saved as they
come, and a program that has already been measured is not measured again.
"""

import argparse
import functools
import hashlib
import itertools
import os
import pathlib
import sys
import time
from collections.abc import Sequence

import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._core import modes
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import judge, ulp
from jax_ascend_ops._testing.sweeps import float32_chunks, float32_sweep, inputs, measure
from jax_ascend_ops._testing.sweeps.tally import Tally
from tools import machines, proof_records, proof_report, workers
from tools.proof_records import Configuration, Key, Record

_SCRATCH = proof_records.ROOT / "build" / "accuracy"


def _sweep_share(
    configuration: Configuration, keys: Sequence[Key], stride: int, shares: int, share: int
) -> list[Tally]:
    candidates = [configuration.candidate(key) for key in keys]
    parts = references.resolve(keys[0].name)
    binades = list(float32_chunks.by_binade(float32_chunks.plan(candidates, parts, stride)))
    chunks = itertools.chain.from_iterable(binades[share::shares])
    return float32_sweep.run(candidates, parts, chunks, fused=True)


def _cached_reference(name: str, operands: Sequence[np.ndarray]) -> ulp.Exact:
    (reference,) = references.resolve(name)
    if operands[0].dtype != np.float64:
        return judge.exact_values(reference, *operands)
    digest = hashlib.sha256(np.array(operands).tobytes()).hexdigest()[:16]
    path = _SCRATCH / "reference" / f"{name}-{digest}.npz"
    if not path.exists():
        high, tail, _ = judge.exact_values(reference, *operands)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(draft, high=high, tail=tail.astype(np.float32))
        draft.replace(path)
    with np.load(path) as stored:
        floor = references.floors(reference, operands[0])
        return ulp.Exact(stored["high"], stored["tail"].astype(np.float64), floor)


def _sample_share(
    configuration: Configuration, keys: Sequence[Key], samples: int, shares: int, share: int
) -> list[Tally]:
    name, dtype, _ = keys[0]
    candidates, tallies = [configuration.candidate(key) for key in keys], [Tally() for _ in keys]
    for size, seed in measure.sample_pieces(samples)[share::shares]:
        if name in _table.UNARY:
            operands: Sequence[np.ndarray] = [measure.sample_piece(name, size, seed)]
        elif not (operands := size and inputs.operands(name, size, dtype, seed)):
            continue
        exacts = [_cached_reference(part, operands) for part in references.part_names(name)]
        measure.tally_inputs(candidates, operands[0], exacts, tallies, *operands[1:])
    return tallies


class _Prover:
    """Measures one configuration, with a worker on each core."""

    def __init__(self, stride: int, samples: int, mode: str | None) -> None:
        self.configuration = Configuration.current()
        self.stride, self.samples, self.mode = stride, samples, mode
        self.cpu = machines.cpu_name()
        self.pool = workers.pool()

    def _tallies(self, keys: Sequence[Key]) -> list[Tally]:
        name, dtype, _ = keys[0]
        stride = proof_records.stride_for(keys[0], self.stride)
        if not keys[0].sampled and dtype != "float32":
            candidates = [self.configuration.candidate(key) for key in keys]
            return measure.narrow_tallies(candidates, references.resolve(name), dtype, stride)
        shares = len(workers.CORES) if self.configuration.on_cpu else 1
        job, extent = (_sample_share, self.samples) if keys[0].sampled else (_sweep_share, stride)
        work = functools.partial(job, self.configuration, keys, extent, shares)
        first, *others = self.pool.map(work, range(shares)) if shares > 1 else [work(0)]
        for tallies in others:
            for total, tally in zip(first, tallies, strict=True):
                total.merge(tally)
        return first

    def measure(self, name: str, dtype: str, earlier: dict[Key, Record]) -> dict[Key, Record]:
        """An operator's records, sweeping each distinct program that `earlier` lacks once."""
        jobs = {
            key: (
                self.configuration.program(key),
                proof_records.coverage(key, self.stride, self.samples),
            )
            for key in self.configuration.keys(name, dtype)
            if self.mode in (None, key.mode)
        }
        known = {(r["program"], r["coverage"]): r for key, r in earlier.items()}
        for key, (program, _) in jobs.items():  # A stride never displaces a whole sweep.
            if (program, proof_records.EVERY_INPUT) in known:
                jobs[key] = program, proof_records.EVERY_INPUT
        for covered in {covered for _, covered in jobs.values()}:
            new = {job: key for key, job in jobs.items() if job[1] == covered and job not in known}
            tallies = self._tallies(list(new.values())) if new else []
            for (job, key), tally in zip(new.items(), tallies, strict=True):
                known[job] = proof_records.record(tally, key, *job, self.cpu)
        return {key: known[job] for key, job in jobs.items()}


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.prove", description=__doc__)
    add = parser.add_argument
    add("operators", nargs="*", help="default: all of them")
    add("--dtype", action="append", choices=proof_records.DTYPES, help="repeatable; default: all")
    add("--mode", choices=modes.MODES, help="default: all")
    add("--stride", type=int, default=1, help="try one bit pattern in this many")
    add("--samples", type=int, default=proof_records.SAMPLES, help="a trial on this many samples")
    add("--no-fma", action="store_true", help="cap an x86 CPU at AVX, which has no FMA")
    add("--again", action="store_true", help="measure even the programs that have results")
    add("--data", type=pathlib.Path, help="keep results in this folder, and leave the docs alone")
    add("--render-only", action="store_true", help="only rewrite the docs from their data")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.operators if name not in _table.IN_ULP]:
        parser.error(f"unknown operator {unknown[0]}; choose from {', '.join(_table.IN_ULP)}")
    if min(args.stride, args.samples) < 1:
        parser.error("--stride and --samples must be at least 1")
    partial = args.samples != proof_records.SAMPLES or args.stride > 1
    if args.data is None and partial:
        args.data = _SCRATCH / "trial"
    return args


def _prove(args: argparse.Namespace) -> list[str]:
    """Measures what was asked for, and returns a line for each broken bound."""
    prover = _Prover(args.stride, args.samples, args.mode)
    configuration, folder = prover.configuration, args.data or proof_records.PUBLISHED
    path = configuration.path(folder)
    records = proof_records.load(path)[1] if path.exists() else {}
    breaches = []
    with prover.pool:
        for dtype in args.dtype or proof_records.DTYPES:
            for name in args.operators or _table.IN_ULP:
                started = time.monotonic()
                earlier = {k: r for k, r in records.items() if k[:2] == (name, dtype)}
                measured = prover.measure(name, dtype, {} if args.again else earlier)
                stale = earlier.keys() - set(configuration.keys(name, dtype))
                records = {k: r for k, r in records.items() if k not in stale} | measured
                proof_records.save(folder, configuration, records)
                print(f"{name} {dtype} ({time.monotonic() - started:.0f} s)")
                for key, record in measured.items():
                    breach = configuration.breach(key, record)
                    breaches += [f"{key}: {breach}"] if breach else []
                    print(
                        f"  {key.column:<29}{judge.spell_error(float(record['max_ulp'])):>12} ULP "
                        f"at {record['worst_input']:<25}{record['misrounded']:>14,} misrounded"
                        + ("  BROKEN" if breach else ""),
                        flush=True,
                    )
    return breaches


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    if args.no_fma:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_max_isa=AVX".strip()
    breaches = [] if args.render_only else _prove(args)
    if args.render_only or args.data is None:
        proof_report.write()
    for breach in breaches:
        print(f"broken: {breach}", file=sys.stderr)
    return 1 if breaches else 0


if __name__ == "__main__":
    sys.exit(main())
