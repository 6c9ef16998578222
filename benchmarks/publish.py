"""Measures this jax version and device for the docs: python -m benchmarks.publish."""

import os
import subprocess
import sys

import jax
from absl import app, flags

from benchmarks import report

RENDER_ONLY = flags.DEFINE_bool("render_only", False, "Only rewrite the page from its data.")
RUNS = flags.DEFINE_list("runs", None, "Which of the runs to repeat; by default, all.")

NO_FMA = "no-fma"
NARROW = "--dtypes=bfloat16,float16"
CPU_RUNS = {
    "float32": "operators --log2_sizes=20 --rounds=31",
    "16-bit": f"operators --log2_sizes=20 {NARROW} --rounds=21",
    "16-bit-gradients": f"operators --log2_sizes=20 {NARROW} --rounds=15 --gradient",
    "float64": "operators --log2_sizes=20 --dtypes=float64 --rounds=9",
    "complex": "operators --log2_sizes=20 --dtypes=complex64,complex128 --rounds=5",
    "costs": "costs --rounds=15",
    "workloads": "workloads --rounds=11",
    "passes": "passes --rounds=21",
    "tracing": "tracing --rounds=31",
    "cliffs": "cliffs --rounds=7",
    "formulas": "formulas --rounds=15",
    "cures": "cures --rounds=11",
    "tuning": "tuning --rounds=15",
    "reproducing": "reproducing --rounds=9",
    "audits": "audits --pretrained",
    NO_FMA: "operators --log2_sizes=20 --operators=cos,exp --rounds=5",
}
# A GPU's times are steadier, and only large arrays take longer than launching a kernel does.
GPU_RUNS = {
    "float32": "operators --log2_sizes=26 --rounds=9",
    "16-bit": f"operators --log2_sizes=26 {NARROW} --rounds=9",
    "16-bit-gradients": f"operators --log2_sizes=26 {NARROW} --rounds=5 --gradient",
    "workloads": "workloads --size=10 --rounds=9",
    "costs": "costs --rounds=5",
    "formulas": "formulas --rounds=9",
    "reproducing": "reproducing --rounds=9",
    "tuning": "tuning --size=10 --rounds=9",
    "float64": "operators --log2_sizes=26 --rounds=9 --dtypes=float64",
}


def measure():
    device = jax.devices()[0].device_kind
    folder = report.DATA / "-".join(f"{device} jax {jax.__version__}".lower().split())
    folder.mkdir(parents=True, exist_ok=True)
    runs = CPU_RUNS if device == "cpu" else GPU_RUNS
    if unknown := set(RUNS.value or ()) - set(runs):
        raise SystemExit(f"unknown run {min(unknown)}; choose from {', '.join(runs)}")
    for name in RUNS.value or runs:
        command = [sys.executable, "-m", *f"benchmarks.{runs[name]}".split()]
        capped = {"XLA_FLAGS": "--xla_cpu_max_isa=AVX"} if name == NO_FMA else {}
        command.append(f"--json={folder / name}.json")
        subprocess.run(command, env=os.environ | capped, check=True)


def main(_):
    if not RENDER_ONLY.value:
        measure()
    report.write()


if __name__ == "__main__":
    app.run(main)
