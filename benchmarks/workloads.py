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

CHOICES = [*programs.PROGRAMS, *programs.LIBRARY_PROGRAMS]
NAMES = flags.DEFINE_list("programs", CHOICES, "The programs to time.")
SIZE = flags.DEFINE_float("size", 1.0, "A factor on every program's size.")
flags.register_validator(NAMES, lambda names: set(names) <= set(CHOICES), f"choose from {CHOICES}")

FAST = types.SimpleNamespace(
    **{
        name: functools.partial(getattr(ops, name), mode="high_performance")
        for name in ("sin", "cos", "cosh")
    }
)
TYPED = {"default": ops, "high_performance": FAST}
WRAPPED = {"substitute": "high_precision", "substitute_fast": "high_performance"}


def wrapped(plain):
    return {label: ops.substitute(plain, mode=mode) for label, mode in WRAPPED.items()}


def variants(name):
    """A program's arguments, and for each kind of result the functions that compute it."""
    if name in programs.LIBRARY_PROGRAMS:
        kind, build = programs.LIBRARY_PROGRAMS[name]
        plain, arguments = build(SIZE.value)
        return arguments, {kind: {"jnp": plain} | wrapped(plain)}
    program, arguments = programs.PROGRAMS[name](SIZE.value)
    kinds = {}
    for kind, function in ("value", program), ("gradient", programs.gradient_of(program)):
        plain = functools.partial(function, jnp)
        typed = {label: functools.partial(function, m) for label, m in TYPED.items()}
        kinds[kind] = {"jnp": plain} | typed | wrapped(plain)
    return arguments, kinds


def flat(candidate):
    return np.concatenate([np.ravel(y).astype(float) for y in jax.tree.leaves(candidate.start())])


def measure(name, kind, functions, arguments):
    candidates = {label: timing.compiled(f, *arguments) for label, f in functions.items()}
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
        arguments, kinds = variants(name)
        arguments = jax.device_put(arguments)  # Once, so that all candidates read one copy.
        for kind, functions in kinds.items():
            for row in measure(name, kind, functions, arguments):
                rows.append(row)
                print(
                    f"{name:20}{kind:14}{row['mode']:17}{row['ms']:8.2f} ms"
                    f"  {timing.show(row['times_faster'])} times faster"
                    "  compile {}/{} ms".format(*row["compile_ms"]),
                    " temporaries {:.1f}/{:.1f} MiB".format(
                        *np.divide(row["temporary_bytes"], 2**20)
                    ),
                    flush=True,
                )
    common = [row for row in rows if row["program"] in programs.PROGRAMS]
    for mode in dict.fromkeys(row["mode"] for row in common):
        gains = [row["times_faster"]["median"] for row in common if row["mode"] == mode]
        print(
            f"{mode}: worst {min(gains):.2f}, geometric mean {statistics.geometric_mean(gains):.2f}"
        )
    return rows


if __name__ == "__main__":
    timing.run(measure_all)
