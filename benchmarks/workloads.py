"""Times whole programs with `jnp` and with our operators: python -m benchmarks.workloads."""

import functools
import statistics
import types

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags

import jax_ascend_ops as ops
from benchmarks import programs, timing

NAMES = flags.DEFINE_list("programs", list(programs.PROGRAMS), "The programs to time.")
SIZE = flags.DEFINE_float("size", 1.0, "A factor on every program's size.")
flags.register_validator(
    NAMES, lambda names: set(names) <= set(programs.PROGRAMS), f"choose from {[*programs.PROGRAMS]}"
)

FAST = types.SimpleNamespace(
    **{
        name: functools.partial(getattr(ops, name), mode="high_performance")
        for name in ("sin", "cos", "cosh")
    }
)
LIBRARIES = {"jnp": jnp, "default": ops, "high_performance": FAST}


def flat(candidate):
    return np.concatenate([np.ravel(y).astype(float) for y in jax.tree.leaves(candidate.start())])


def measure(name, kind, program, arguments):
    candidates = {
        label: timing.compiled(functools.partial(program, library), *arguments)
        for label, library in LIBRARIES.items()
    }
    times = timing.race(candidates)
    peer = candidates.pop("jnp")
    expected = flat(peer)
    for label, ours in candidates.items():
        difference = np.linalg.norm(flat(ours) - expected) / np.linalg.norm(expected)
        # A GPU's matrix products keep 11 bits, so a last-place change of input can show there.
        loose = "bfloat16" in name or jax.default_backend() != "cpu"
        if not difference < (1e-2 if loose else 1e-4):
            raise SystemExit(f"{name} {kind}: {label} differs from jnp by {difference:.1e}")
        yield {
            "program": name,
            "kind": kind,
            "mode": label,
            "ms": round(np.median(times[label]) * 1e3, 4),
            "times_faster": timing.ratio(times["jnp"], times[label]),
            "compile_ms": [round(c.compile_seconds * 1e3) for c in (ours, peer)],
            "temporary_bytes": [c.temporary_bytes for c in (ours, peer)],
            "difference": float(f"{difference:.1e}"),
        }


def measure_all():
    print("Pairs are ours / jnp's.")
    rows = []
    for name in NAMES.value:
        program, arguments = programs.PROGRAMS[name](SIZE.value)
        for kind, function in (("value", program), ("gradient", programs.gradient_of(program))):
            for row in measure(name, kind, function, arguments):
                rows.append(row)
                print(
                    f"{name:20}{kind:9}{row['mode']:17}{row['ms']:8.2f} ms"
                    f"  {timing.show(row['times_faster'])} times faster"
                    "  compile {}/{} ms".format(*row["compile_ms"]),
                    " temporaries {:.1f}/{:.1f} MiB".format(
                        *np.divide(row["temporary_bytes"], 2**20)
                    ),
                    flush=True,
                )
    for mode in ("default", "high_performance"):
        gains = [row["times_faster"]["median"] for row in rows if row["mode"] == mode]
        print(
            f"{mode}: worst {min(gains):.2f}, geometric mean {statistics.geometric_mean(gains):.2f}"
        )
    return rows


if __name__ == "__main__":
    timing.run(measure_all)
