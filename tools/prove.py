"""Measures every operator against its bound, and regenerates docs/accuracy.md.

Run it as `python -m tools.prove`, once for each jax version and device. Results are saved as they
come, and a program that has already been measured is not measured again.
"""

import argparse
import concurrent.futures
import functools
import hashlib
import multiprocessing
import os
import pathlib
import sys
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._testing import float32_sweep, judge, references, sweeps, ulp
from jax_ascend_ops._testing.tally import Tally
from tools import proof_records, proof_report
from tools.proof_records import Configuration, Key, Record

_SCRATCH = proof_records.ROOT / "build" / "accuracy"
# glibc would otherwise return each chunk's buffers to the system, and fault them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 24), "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}


def _start_worker(cores: Any) -> None:
    """Confines a worker to one core, where XLA runs without handing work between threads."""
    if (core := cores.get()) is not None:
        os.sched_setaffinity(0, {core})
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _sweep_share(
    configuration: Configuration, keys: Sequence[Key], stride: int, shares: int, share: int
) -> list[Tally]:
    candidates = [configuration.candidate(key) for key in keys]
    parts = references.resolve(keys[0].name)
    chunks = float32_sweep.plan(candidates, parts, stride)
    return float32_sweep.run(candidates, parts, chunks[share::shares])


def _cached_reference(name: str, x: ulp.Floats) -> ulp.Exact:
    path = _SCRATCH / "reference" / f"{name}-{hashlib.sha256(x.tobytes()).hexdigest()[:16]}.npz"
    if not path.exists():
        (reference,) = references.resolve(name)
        high, tail = references.precise_values(reference, x)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(draft, high=high, tail=tail.astype(np.float32))
        draft.replace(path)
    with np.load(path) as stored:
        return ulp.Exact(stored["high"], stored["tail"].astype(np.float64))


def _sample(name: str, piece: tuple[int, int]) -> tuple[ulp.Floats, list[ulp.Exact]]:
    x = sweeps.sample_piece(name, *piece)
    return x, [_cached_reference(part, x) for part in references.part_names(name)]


class _Prover:
    """Measures one configuration, with a worker on each core."""

    def __init__(self, stride: int, samples: int) -> None:
        self.configuration = Configuration.current()
        self.stride, self.samples = stride, samples
        cores: list[int | None] = [None] * (os.cpu_count() or 1)
        if sys.platform == "linux":
            cores = list(os.sched_getaffinity(0))
        self.workers = len(cores)
        context = multiprocessing.get_context("spawn")
        queue = context.SimpleQueue()
        for core in cores:
            queue.put(core)
        os.environ.update(_KEEP_MEMORY)
        self.pool = concurrent.futures.ProcessPoolExecutor(
            self.workers, context, _start_worker, (queue,)
        )

    def _tallies(self, keys: Sequence[Key]) -> list[Tally]:
        name, dtype, _ = keys[0]
        if dtype == "float32":
            shares = self.workers if self.configuration.on_cpu else 1
            work = functools.partial(_sweep_share, self.configuration, keys, self.stride, shares)
            first, *others = self.pool.map(work, range(shares)) if shares > 1 else [work(0)]
            for tallies in others:
                for total, tally in zip(first, tallies, strict=True):
                    total.merge(tally)
            return first
        candidates = [self.configuration.candidate(key) for key in keys]
        if dtype != "float64":
            return sweeps.narrow_tallies(candidates, references.resolve(name), dtype, self.stride)
        tallies = [Tally() for _ in keys]
        pieces = sweeps.sample_pieces(self.samples)
        for x, exacts in self.pool.map(functools.partial(_sample, name), pieces):
            sweeps.tally_inputs(candidates, x, exacts, tallies)
        return tallies

    def measure(self, name: str, dtype: str, earlier: dict[Key, Record]) -> dict[Key, Record]:
        """An operator's records, sweeping each distinct program that `earlier` lacks once."""
        covered = proof_records.coverage(dtype, self.stride, self.samples)
        programs = {
            key: proof_records.fingerprint(self.configuration.candidate(key), dtype)
            for key in self.configuration.keys(name, dtype)
        }
        known = {
            record["program"]: record
            for key, record in earlier.items()
            if key in programs and record["coverage"] == covered
        }
        if new := {program: key for key, program in programs.items() if program not in known}:
            for program, tally in zip(new, self._tallies(list(new.values())), strict=True):
                known[program] = proof_records.record(tally.result(), program, covered)
        return {key: known[program] for key, program in programs.items()}


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.prove", description=__doc__)
    add = parser.add_argument
    add("operators", nargs="*", help="default: all of them")
    add("--dtype", action="append", choices=proof_records.DTYPES, help="repeatable; default: all")
    add("--stride", type=int, default=1, help="a trial on one bit pattern in this many")
    add("--samples", type=int, default=proof_records.SAMPLES, help="a trial on this many float64")
    add("--no-fma", action="store_true", help="cap an x86 CPU at AVX, which has no FMA")
    add("--again", action="store_true", help="measure even the programs that have results")
    add("--data", type=pathlib.Path, help="keep results in this folder, and leave the docs alone")
    add("--render-only", action="store_true", help="only rewrite the docs from their data")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.operators if name not in _table.UNARY]:
        parser.error(f"unknown operator {unknown[0]}; choose from {', '.join(_table.UNARY)}")
    if min(args.stride, args.samples) < 1:
        parser.error("--stride and --samples must be at least 1")
    if args.data is None and (args.stride, args.samples) != (1, proof_records.SAMPLES):
        args.data = _SCRATCH / "trial"
    return args


def _prove(args: argparse.Namespace) -> list[str]:
    """Measures what was asked for, and returns a line for each broken bound."""
    prover = _Prover(args.stride, args.samples)
    configuration, folder = prover.configuration, args.data or proof_records.PUBLISHED
    path = configuration.path(folder)
    records = proof_records.load(path)[1] if path.exists() else {}
    breaches = []
    with prover.pool:
        for dtype in args.dtype or proof_records.DTYPES:
            for name in args.operators or _table.UNARY:
                started = time.monotonic()
                measured = prover.measure(name, dtype, {} if args.again else records)
                records |= measured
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
