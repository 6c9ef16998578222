"""Turns the published measurements into the tables and charts of the docs and the README."""

import functools
import json
import math
import pathlib
import statistics

import matplotlib.figure
import numpy as np

from benchmarks import everyday, programs
from jax_ascend_ops import _table
from jax_ascend_ops._core import methods
from tools import proof_records, proof_report
from tools.markdown import regenerated, regenerated_within, table

DATA = pathlib.Path(__file__).resolve().parents[1] / "docs" / "performance"
ADVICE, PAGE = DATA.with_suffix(".md"), DATA.with_name("benchmarks.md")
CHART, GAINS = DATA.with_name("benchmarks.png"), DATA.with_suffix(".png")
MARKER = "<!-- Everything below is written by `python -m benchmarks.publish`. -->"
MODES = {"high_precision": "default", "high_performance": "fast", "portable": "portable"}
HEADLINES = ("cos", "tan", "tanh", "exp", "softplus", "atan2", "lgamma", "remainder")
NARROW_HEADLINES = ("cos", "tanh", "exp", "log", "erf", "gelu", "silu", "softplus")
# The instructions, and the integer ones among them, for which an H100 has time at memory speed.
GPU_BUDGET = {"float32": (72, 32), "bfloat16": (36, 16), "float16": (36, 16)}
PROGRAM_MODES = {
    "default": "default",
    "high_performance": "fast",
    "substitute": "wrapped",
    "substitute_fast": "wrapped, fast",
}
README, GPU_MODEL = DATA.parents[1] / "README.md", DATA / "gpu-model.json"
README_MARKER = "<!-- Written by `python -m benchmarks.publish`. -->"


def load(benchmark):
    """One benchmark's rows, by the title of each configuration."""
    found = {}
    for path in sorted(DATA.glob(f"*/{benchmark}.json")):
        stored = json.loads(path.read_text())
        device, version = stored["machine"]["device"], stored["machine"]["jax"]
        found[f"jax {version}" if device == "cpu" else "GPU"] = stored["rows"]
    return found


def machines(*benchmarks):
    """Where these runs, or else all, were measured. Runs are named if the machines differ."""
    runs = {}
    for path in sorted(DATA.glob("*/*.json")):
        if path.stem in benchmarks or not benchmarks:
            m = json.loads(path.read_text())["machine"]
            name = f"{m['cores']} cores of {m['cpu']}" if m["device"] == "cpu" else m["device"]
            runs.setdefault(name, {})[f"`{path.stem}`"] = True
    places = [name + f" (runs {', '.join(each)})" * (len(runs) > 1) for name, each in runs.items()]
    return f"Measured on {'; and on '.join(places)}."


def figure(number):
    return f"{number:.{0 if number >= 10 else 1 if number >= 2 else 2}f}"


def pivot(corner, cells):
    """A table of (row, column, text) triples, in the order in which they come."""
    found = {(row, column): text for row, column, text in cells}
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*found, strict=True))
    body = [[row, *(found.get((row, column), "–") for column in columns)] for row in rows]
    return table([corner, *columns], body)


def ours(rows):
    return (row for row in rows if row["candidate"] in MODES)


def gain(row, peer):
    return figure(row["times_faster"][peer]["median"])


def case(row):
    return f"`{row['name']}` up to {'±' * row.get('both_signs', False)}{row['reach']:g}"


def operator_cells(dtype):
    for title, rows in load(dtype).items():
        for row in ours(rows):
            yield case(row), f"{title}, {MODES[row['candidate']]}", gain(row, "jnp")


def narrow_cells(benchmark, names=_table.OPERATORS):
    for title, rows in reversed(load(benchmark).items()):
        for row in ours(rows):
            if row["name"] in names:
                yield f"`{row['name']}`", f"{title}, {row['dtype']}", gain(row, "jnp")


def complex_cells():
    for title, rows in load("complex").items():
        for row in ours(rows):
            yield case(row), f"{title}, {row['dtype']}", gain(row, "jnp")


def glance_cells():
    configuration, records = proof_records.newest(proof_records.load_published())
    error = functools.partial(proof_report.worst, {configuration: records})
    columns = {"high_precision": "default", "high_performance": "fast", "jnp": "`jnp`"}
    for name in _table.OPERATORS:
        for column, label in columns.items():
            yield f"`{name}`", f"ULP, {label}", error(name, "float32", column)
    for row in [*load("float32").values()][-1]:
        if row["candidate"] == "jnp" and row["reach"] < 1e30 and row["ulp"] is not None:
            yield f"`{row['name']}`", "ULP, `jnp`, typical", f"{row['ulp']:.2g}"
    for title, rows in reversed(load("float32").items()):
        for row in ours(rows):
            if row["reach"] < 1e30 and row["candidate"] in columns:
                yield f"`{row['name']}`", f"{title}, {MODES[row['candidate']]}", gain(row, "jnp")


def other_float32_cells():
    for title, rows in load("float32").items():
        for row in ours(rows):
            if row["candidate"] == "portable":
                yield case(row), f"{title}, portable", gain(row, "jnp")
            elif row["reach"] > 1e30:
                yield case(row), f"{title}, default", gain(row, "jnp")
    for row in ours(rows):
        for peer, name in (("torch", "PyTorch"), ("numpy", "NumPy")):
            if peer in row["times_faster"] and row["candidate"] == "high_precision":
                yield case(row), f"{title}, default, against {name}", gain(row, peer)


def rounding_cells():
    for title, rows in reversed(load("float32").items()):
        for row in rows:
            if row["candidate"] == "correctly_rounded" and row["reach"] < 1e30:
                name = f"`{row['name']}`"
                cost = figure(1 / row["times_faster"]["high_precision"]["median"])
                exceptions = _table.OPERATORS[row["name"]].exceptions
                same = methods.ROUNDED_BY_DEFAULT.items() <= exceptions.items()
                yield name, f"{title}, cost", "same kernel" if same and title != "GPU" else cost
                yield name, f"{title}, times faster than `jnp`", gain(row, "jnp")


def cliff_cells():
    for title, rows in load("cliffs").items():
        for row in rows:
            yield row["label"], f"{title}, times faster", figure(row["times_faster"]["median"])
            yield row["label"], f"{title}, ns", figure(row["ns"])
            yield row["label"], f"{title}, compile", "{} / {}".format(*row["compile_ms"])


def formula_cells():
    for title, rows in reversed(load("formulas").items()):
        for row in rows:
            for peer, ratio in row["times_faster"].items():
                yield row["label"], f"{title}, against {peer}", figure(ratio["median"])


def summaries(gains):
    yield "geometric mean", figure(statistics.geometric_mean(gains))
    yield "median", figure(statistics.median(gains))
    yield "worst", figure(min(gains))


def tuned_gains(kind=None):
    """Those of the programs of one kind, "everyday" or "other", or else of all."""
    gains, names = {}, [name.replace("_", " ") for name in everyday.PROGRAMS]
    for title, rows in reversed(load("tuning").items()):
        for row in rows:
            if kind in (None, "everyday" if row["label"] in names else "other"):
                column = gains.setdefault(f"{title}, {MODES[row['mode']]}", {})
                column[row["label"]] = row["times_faster"]["median"]
    return gains


def tuning_cells(kind):
    for column, gains in tuned_gains(kind).items():
        yield from ((label, column, figure(value)) for label, value in gains.items())
        yield from ((f"**{name}**", column, text) for name, text in summaries(gains.values()))


def reproducing_cells():
    for title, rows in reversed(load("reproducing").items()):
        for row in rows:
            yield row["label"], f"{title}, time", figure(row["cost"]["median"])
            yield row["label"], f"{title}, MiB", "{} ({})".format(*row["temporary_mib"])
            yield row["label"], f"{title}, compile", "{:.1f} ({:.2f})".format(*row["compile_s"])


def failure_cells():
    """On the newest jax. A value that is wrong by more than 1% stands in bold."""
    *_, rows = load("cures").values()
    for row in (row for row in rows if "exact" in row):
        yield row["label"], "exact", f"{row['exact']:.5g}"
        for name, value in row["values"].items():
            right = abs(float(value) - row["exact"]) <= 0.01 * abs(row["exact"])
            yield row["label"], name, f"{float(value):.5g}" if right else f"**{float(value):.5g}**"
        for name, cost in row["cost"].items():
            yield row["label"], f"cost of {name}", figure(cost["median"])


def width_cells():
    for title, rows in reversed(load("cures").items()):
        for row in (row for row in rows if "exact" not in row):
            for peer, cost in row["cost"].items():
                yield row["label"], f"{title}, over {peer}", figure(cost["median"])


def pass_cells():
    for title, rows in reversed(load("passes").items()):
        for row in rows:
            label = f"`{row['pass']}`: {row['label']}"
            yield label, f"{title}, speed", figure(row["times_faster"]["median"])
            sizes = (f"{size / 2**20:.1f}" for size in row["temporary_bytes"])
            yield label, f"{title}, memory", " / ".join(sizes)


def tracing_cells():
    for title, rows in reversed(load("tracing").items()):
        yield from ((row["label"], title, figure(row["cost"]["median"])) for row in rows)


def audit_cells():
    for title, rows in reversed(load("audits").items()):
        for row in rows:
            yield row["label"], "bugs", str(row["bugs"])
            yield row["label"], f"{title}, sound", figure(row["sound"])
            yield row["label"], f"{title}, faulty", f"{row['median']:.1f} ({row['worst']:.1f})"
            yield row["label"], f"{title}, memory", "{} to {}".format(*row["memory"])


def instruction_cells(rows):
    for row in rows:
        budget = GPU_BUDGET[row["dtype"]]
        within = row["instructions"] <= budget[0] and row["integer"] <= budget[1]
        text = f"{row['instructions']:.1f} ({row['integer']:.1f})"
        yield f"`{row['name']}`", row["dtype"], text if within else f"**{text}**"


def gpu_blocks():
    stored = json.loads(GPU_MODEL.read_text())
    yield (
        f"H100 instructions for each element, as jax {stored['machine']['jax']} compiles them, "
        "with the integer and logic ones in brackets. Bold marks a kernel that is over the budget."
    )
    yield pivot("operator", instruction_cells(row for row in stored["rows"] if "name" in row))
    launches = (row for row in stored["rows"] if "kernels" in row)
    yield table(
        ["program", "GPU kernels", "with `jnp`"],
        ([row["program"], *map(str, row["kernels"])] for row in launches),
    )


def cost_cells():
    for title, rows in load("costs").items():
        for row in rows:
            parts = [figure(row["cost"]["median"])] if row["cost"] else []
            if (row["temporary_bytes"] or 0) >= 2**19:
                parts.append(f"{row['temporary_bytes'] / 2**20:.0f} MiB")
            yield row["label"], title, ", ".join(parts)


def workload(row):
    return f"{row['program'].replace('_', ' ')}, {row['kind']}"


def workload_gains(names=programs.PROGRAMS):
    """Each workload's gain, by configuration and mode."""
    gains = {}
    for title, rows in load("workloads").items():
        for row in rows:
            if row["program"] in names:
                column = f"{title}, {PROGRAM_MODES[row['mode']]}"
                gains.setdefault(column, {})[workload(row)] = row["times_faster"]["median"]
    return gains


def workload_cells():
    for column, gains in workload_gains().items():
        yield from ((name, column, figure(value)) for name, value in gains.items())
        yield from ((f"**{name}**", column, text) for name, text in summaries(gains.values()))
    for column, gains in workload_gains(programs.LIBRARY_PROGRAMS).items():
        yield from ((name, column, figure(value)) for name, value in gains.items())


def overhead_cells():
    for title, rows in load("workloads").items():
        for row in rows:
            if row["mode"] in ("default", "substitute"):
                memory = np.divide(row["temporary_bytes"], 2**20)
                text = "{} / {}; {:.1f} / {:.1f}".format(*row["compile_ms"], *memory)
                yield workload(row), f"{title}, {PROGRAM_MODES[row['mode']]}", text


def headline_cells():
    for title, rows in reversed(load("float32").items()):
        for row in ours(rows):
            if row["name"] in HEADLINES and row["candidate"] != "portable":
                yield case(row), f"{title}, {MODES[row['candidate']]}", gain(row, "jnp")


def program_headline_cells():
    for kind in "everyday", "other":
        for column, gains in tuned_gains(kind).items():
            for name, text in summaries(gains.values()):
                yield f"`tune`, {len(gains)} {kind} programs, {name}", column, text
    for title in reversed(load("workloads")):
        for wrapped, mode in (("wrapped", "default"), ("wrapped, fast", "fast")):
            for name, text in summaries(workload_gains()[f"{title}, {wrapped}"].values()):
                yield f"`substitute`, {name}", f"{title}, {mode}", text


def readme():
    blocks = [
        f"Times faster than `jax.jit`. {machines('tuning')}",
        pivot("", (cell for cell in program_headline_cells() if "tune" in cell[0])),
    ]
    return regenerated_within(README, README_MARKER, blocks)


def advice():
    blocks = [
        f"Times faster than `jnp`. {machines('16-bit', 'float32')} In 16 bits, correctly rounded:",
        pivot("", narrow_cells("16-bit", NARROW_HEADLINES)),
        "In float32:",
        pivot("", headline_cells()),
        "In whole programs. `tune` is timed on all of the benchmark's, and `substitute` on those "
        f"made of sines and other everyday functions. {machines('tuning', 'workloads')}",
        pivot("", program_headline_cells()),
    ]
    return regenerated_within(ADVICE, README_MARKER, blocks)


def page():
    """docs/benchmarks.md as it should be: its own introduction, then the generated part."""
    blocks = [
        machines(),
        "## What a swap buys",
        "In float32: the largest [error](accuracy.md) on the newest jax, and times faster than "
        "`jnp`. Its error is from a sample of all inputs, and is huge where it loses a tail or a "
        "subnormal; the next column keeps to the typical inputs on which it is timed.",
        pivot("operator", glance_cells()),
        "## bfloat16 and float16",
        "Times faster than `jnp`, in the default mode:",
        pivot("operator", narrow_cells("16-bit")),
        "The same for a value together with its gradient:",
        pivot("operator", narrow_cells("16-bit-gradients")),
        "## Correct rounding",
        'In float32: the time of `"correctly_rounded"` over that of the default mode, and its '
        "speed beside `jnp`.",
        pivot("operator", rounding_cells()),
        "## Whole programs",
        f"![Times faster than jnp in whole programs]({CHART.name})",
        "Times faster than `jnp`, with `ops.` typed in, or wrapped in `substitute`:",
        pivot("program", workload_cells()),
        "Ours / `jnp`'s in the default mode: compile time in ms; temporary memory in MiB.",
        pivot("program", overhead_cells()),
        "## What each pass gains",
        "Times faster than `substitute` without that [pass](design.md#glossary), and temporary "
        "memory in MiB with it / without. `round_products` is there for correctness, so its row "
        "shows a cost.",
        pivot("pass and program", pass_cells()),
        "## With no jit outside",
        "The time that a repeated call of a stabilized function takes beyond its jitted run, as a "
        "multiple of the time of `jax.make_jaxpr` on the plain function, or on its gradient.",
        pivot("program", tracing_cells()),
        "## Tuned programs",
        "Times faster than `jax.jit`, for what `tune` returns, in a race of its own after the "
        "search. First, the everyday programs of `benchmarks/everyday.py`:",
        pivot("program", tuning_cells("everyday")),
        "The others are those above, in float32 unless marked, and the bfloat16 formulas below.",
        pivot("program", tuning_cells("other")),
        "## Stabilized formulas",
        "Times faster under `stabilize` than the plain program, and than our operator typed in. "
        "A derivative is taken outside the wrapper.",
        pivot("formula", formula_cells()),
        "## Everyday failures",
        "In float32 unless marked, on the newest jax, with wrong answers in bold. A slope is taken "
        "outside the wrapper. The cost is the time over JAX's, on a batch of about 2^18 elements.",
        pivot("call", failure_cells()),
        "The time of whole programs under `wide=True`, over that of the plain program under x64, "
        "and in float32:",
        pivot("program", width_cells()),
        "## Reproducible programs",
        "The time under `reproducible`, as a multiple of that under `jax.jit`; its temporaries; "
        "and the seconds spent compiling. Those of `jax.jit` stand in brackets. The products "
        "without a size are as large as the first, and other arrays have 256 rows.",
        pivot("program", reproducing_cells()),
        "## The cost of an audit",
        "Its time, over that of compiling and running the program once: healthy, and with each bug "
        "of `benchmarks/planted.py`, as the median and the worst. The run fails unless the healthy "
        "program passes and each bug's line is named first. Peak memory includes the compiler's, "
        "and is a multiple of the program's own, healthy and faulty.",
        pivot("program", audit_cells()),
        "## Long programs and awkward shapes",
        "With `ops.` typed in, in the default mode: times faster than `jnp`, our time for each "
        "call and element, and compile time in ms as ours / `jnp`'s.",
        pivot("program", cliff_cells()),
        "## More on single operators",
        "Times faster than `jnp`, in float64:",
        pivot("operator", operator_cells("float64")),
        "On complex input, in the default mode:",
        pivot("operator", complex_cells()),
        "In float32: the portable mode, huge arguments, and other libraries.",
        pivot("operator", other_float32_cells()),
        "## Without fused multiply-add",
        "Times faster than `jnp`, in float32, with the instruction set capped at AVX:",
        pivot("operator", operator_cells("no-fma")),
        "## Relative costs",
        "The first one's time over the second's, so lower is better, and any temporary memory.",
        pivot("", cost_cells()),
        "## GPU instruction counts",
        *gpu_blocks(),
    ]
    return regenerated(PAGE, MARKER, blocks)


def draw(path, gains, peer, inches):
    """A bar for each program and column, on a logarithmic scale."""
    chart = matplotlib.figure.Figure(figsize=inches, layout="constrained")
    axes, height = chart.subplots(), 0.8 / len(gains)
    for i, (column, values) in enumerate(gains.items()):
        places = np.arange(len(values)) + (i + 0.5) * height - 0.4
        color = matplotlib.colormaps["tab20"](i)
        axes.barh(places, np.log2(list(values.values())), height, label=column, color=color)
    axes.set_yticks(range(len(values)), [name.replace("`", "") for name in values])
    powers = range(math.ceil(axes.get_xlim()[0]), math.floor(axes.get_xlim()[1]) + 1)
    axes.set_xticks(powers, [f"{2.0**power:g}" for power in powers])
    axes.set(xlabel=f"times faster than {peer}", ylim=(len(values) - 0.5, -0.5))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.grid(axis="x", alpha=0.3)
    chart.legend(loc="outside upper center", ncols=3)
    chart.savefig(path, dpi=90, metadata={"Software": None})


def write():
    PAGE.write_text(page(), encoding="utf-8")
    README.write_text(readme(), encoding="utf-8")
    ADVICE.write_text(advice(), encoding="utf-8")
    draw(CHART, workload_gains(), "jnp", (9, 11))
    (first, default), (second, fast), *_ = tuned_gains().items()
    order = sorted(default, key=default.get, reverse=True)
    newest = {
        f"ops.tune, {title}": {name: found[name] for name in order}
        for title, found in ((first, default), (second, fast))
    }
    draw(GAINS, newest, "jax.jit", (8, 9))
