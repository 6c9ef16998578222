"""Times what `tune` returns beside `jax.jit`, on every program: python -m benchmarks.tuning."""

import functools
import statistics
import time

import jax

import jax_ascend_ops as ops
from benchmarks import everyday, formulas, timing, workloads

MODES = "high_precision", "high_performance"


def cases():
    """A label, a plain function, and its arguments."""
    for name, build in everyday.PROGRAMS.items():
        yield name.replace("_", " "), *build()
    for name in workloads.NAMES.value:
        arguments, kinds = workloads.variants(name)
        for kind, functions in kinds.items():
            yield f"{name.replace('_', ' ')}, {kind}", functions["jnp"], arguments
    for label, functions, arguments in formulas.single_formulas("bfloat16"):
        yield label, functions["plain"], arguments


def measure_all():
    print("Times faster than jax.jit, in a race of its own after the search.")
    gains = {mode: [] for mode in MODES}
    for label, fn, arguments in cases():
        arguments = jax.device_put(arguments)
        for mode in MODES:
            began = time.perf_counter()
            tuned = ops.tune(fn, *arguments, mode=mode)
            seconds, calls = time.perf_counter() - began, {"jit": jax.jit(fn), "tuned": tuned}
            times = timing.race(
                {k: timing.Candidate(functools.partial(f, *arguments)) for k, f in calls.items()}
            )
            ratio = timing.ratio(times["jit"], times["tuned"])
            gains[mode].append(ratio["median"])
            print(
                f"{label:40}{timing.show(ratio)}{seconds:4.0f} s  {tuned.report.code}", flush=True
            )
            yield {
                "label": label,
                "mode": mode,
                "times_faster": ratio,
                "search_s": round(seconds, 1),
                "candidates": len(tuned.report.trials),
                "code": tuned.report.code,
            }
    for mode, found in gains.items():
        mean, median = statistics.geometric_mean(found), statistics.median(found)
        print(f"{mode}: worst {min(found):.2f}, median {median:.2f}, geometric mean {mean:.2f}")


if __name__ == "__main__":
    timing.run(measure_all)
