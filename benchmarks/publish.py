"""Measures this jax version and device for docs/performance.md: python -m benchmarks.publish."""

import subprocess
import sys

import jax
from absl import app, flags

from benchmarks import report

RENDER_ONLY = flags.DEFINE_bool("render_only", False, "Only rewrite the page from its data.")

CPU_RUNS = {
    "float32": "operators --log2_sizes=20 --rounds=61",
    "float64": "operators --log2_sizes=20 --dtypes=float64",
    "complex": "operators --log2_sizes=20 --dtypes=complex64,complex128",
    "sizes": "operators --operators=cos",
    "costs": "costs --rounds=61",
    "workloads": "workloads --rounds=31",
    "tenfold": "workloads --size=10 --rounds=5",
}
# A GPU's times are steadier, and only large arrays take longer than launching a kernel does.
GPU_RUNS = {
    "float32": "operators --log2_sizes=26 --rounds=9",
    "workloads": "workloads --size=10 --rounds=9",
    "costs": "costs --rounds=5",
    "float64": "operators --log2_sizes=26 --rounds=9 --dtypes=float64",
}


def measure():
    device = jax.devices()[0].device_kind
    folder = report.DATA / "-".join(f"{device} jax {jax.__version__}".lower().split())
    folder.mkdir(parents=True, exist_ok=True)
    for name, run in (CPU_RUNS if device == "cpu" else GPU_RUNS).items():
        command = [sys.executable, "-m", *f"benchmarks.{run}".split()]
        subprocess.run([*command, f"--json={folder / name}.json"], check=True)


def main(_):
    if not RENDER_ONLY.value:
        measure()
    report.write()


if __name__ == "__main__":
    app.run(main)
