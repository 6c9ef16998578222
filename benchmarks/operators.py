"""Times single operators beside jnp, NumPy, PyTorch and a copy: python -m benchmarks.operators.

Every library writes into a buffer that it already has. On a GPU, NumPy is left out.
"""

import functools
import importlib.util
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags

from benchmarks import cases, timing
from jax_ascend_ops import _table
from jax_ascend_ops._core import modes
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import judge

CHOICES = list(_table.OPERATORS)
NAMES = flags.DEFINE_list("operators", CHOICES, "The operators to time.")
DTYPES = flags.DEFINE_list("dtypes", ["float32"], "Floating-point or complex types.")
POWERS = flags.DEFINE_list("log2_sizes", ["10", "15", "20", "24"], "Sizes, as powers of two.")
GRADIENT = flags.DEFINE_bool("gradient", False, "Time each value together with its gradient.")
flags.register_validator(NAMES, lambda names: set(names) <= set(CHOICES), f"choose from {CHOICES}")

JUDGED = 2**14


def outside_candidates(name, x):
    """NumPy and PyTorch, where one call of theirs is the operator."""
    on_cpu = jax.default_backend() == "cpu"
    if x.dtype.itemsize < 4 or name not in _table.UNARY or GRADIENT.value:
        return
    if on_cpu and hasattr(np, name):
        start = functools.partial(getattr(np, name), x, out=np.empty_like(x))
        yield "numpy", timing.Candidate(start, wait=lambda _: None)
    if importlib.util.find_spec("torch") and hasattr(np, name):
        import torch

        tensor = torch.from_numpy(x).to("cpu" if on_cpu else "cuda")
        start = functools.partial(getattr(torch, name), tensor, out=torch.empty_like(tensor))
        yield "torch", timing.Candidate(start, lambda _: on_cpu or torch.cuda.synchronize())


def error_of(candidate, name, x):
    """The largest error among the first few results, in ULP; None where we have no reference."""
    if name not in _table.UNARY or x.dtype.kind == "c" or GRADIENT.value:
        return None
    results = candidate.start()
    results = results if isinstance(results, tuple) else (results,)
    worst = 0.0
    for y, part in zip(results, references.resolve(name), strict=True):
        got = np.asarray(y[:JUDGED].cpu() if hasattr(y, "cpu") else y[:JUDGED])
        exact = judge.exact_values(part, x[:JUDGED])
        worst = max(worst, judge.errors(got, exact, allow_flush=True).max())
    return float(f"{min(worst, 1e30):.3g}")


def with_gradient(function):
    """The results, and what a cotangent pulls back to each operand, as in a training step."""

    def both(cotangent, *operands):
        results, pull_back = jax.vjp(function, *operands)
        return results, pull_back(jax.tree.map(lambda _: cotangent, results))

    return both


def measure(case, size):
    arguments = case.inputs(size)
    x, arguments = arguments[0], jax.device_put(arguments)
    functions = {"jnp": cases.jnp_peer(case.name)}
    for mode in case.modes:
        functions[mode] = _table.public_function(case.name, mode)
    if GRADIENT.value:
        functions = {label: with_gradient(function) for label, function in functions.items()}
        arguments = (jnp.flip(arguments[0]), *arguments)
    candidates = {"copy": timing.compiled(jnp.negative, arguments[0])} | {
        label: timing.compiled(function, *arguments) for label, function in functions.items()
    }
    candidates.update(outside_candidates(case.name, x))
    times = timing.race(candidates)
    peers = [label for label in candidates if label not in case.modes]
    signs = "±" * case.both_signs
    print(f"\n{case.name} of 2^{size.bit_length() - 1} {case.dtype} up to {signs}{case.reach:g}")
    for label, candidate in candidates.items():
        against = peers if label in case.modes else []
        against = [*against, modes.DEFAULT_MODE] if label == modes.ROUNDED else against
        row = vars(case) | {
            "size": size,
            "candidate": label,
            "ns": float(f"{np.median(times[label]) / size * 1e9:.3g}"),
            "ulp": None if label == "copy" else error_of(candidate, case.name, x),
            "times_faster": {peer: timing.ratio(times[peer], times[label]) for peer in against},
        }
        ratios = "".join(f"  {peer} {timing.show(r)}" for peer, r in row["times_faster"].items())
        error = "" if row["ulp"] is None else f"{row['ulp']:.3g} ULP"
        print(f"  {label:17}{row['ns']:8.3g} ns{error:>13}{ratios}", flush=True)
        yield row


def measure_all():
    print("Time per element, error, and how many times faster than each peer: median (quartiles).")
    for dtype, name, power in itertools.product(DTYPES.value, NAMES.value, POWERS.value):
        with jax.enable_x64(dtype in ("float64", "complex128")):
            for case in cases.cases(name, dtype):
                yield from measure(case, 2 ** int(power))


if __name__ == "__main__":
    timing.run(measure_all)
