"""Turns the published measurements into the tables and the chart of docs/performance.md."""

import itertools
import json
import math
import pathlib
import statistics

import matplotlib.figure
import numpy as np

from tools.markdown import regenerated, table

DATA = pathlib.Path(__file__).resolve().parents[1] / "docs" / "performance"
PAGE, CHART = DATA.with_suffix(".md"), DATA.with_suffix(".png")
MARKER = "<!-- Everything below is written by `python -m benchmarks.publish`. -->"
MODES = {"high_precision": "default", "high_performance": "fast", "portable": "portable"}


def load(benchmark):
    """One benchmark's rows, by the title of each configuration."""
    found = {}
    for path in sorted(DATA.glob(f"*/{benchmark}.json")):
        stored = json.loads(path.read_text())
        device, version = stored["machine"]["device"], stored["machine"]["jax"]
        found[f"jax {version}" if device == "cpu" else "GPU"] = stored["rows"]
    return found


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
    return f"`{row['name']}` up to {row['reach']:g}"


def operator_cells(dtype):
    for title, rows in load(dtype).items():
        for row in ours(rows):
            yield case(row), f"{title}, {MODES[row['candidate']]}", gain(row, "jnp")


def complex_cells():
    for title, rows in load("complex").items():
        for row in ours(rows):
            yield case(row), f"{title}, {row['dtype']}", gain(row, "jnp")


def outside_cells():
    rows = next(iter(load("float32").values()))
    for row in ours(rows):
        if row["candidate"] != "portable":
            for peer, name in (("torch", "PyTorch"), ("numpy", "NumPy")):
                if peer in row["times_faster"]:
                    yield case(row), f"{name}, {MODES[row['candidate']]}", gain(row, peer)


def size_cells():
    for title, rows in load("sizes").items():
        for row in ours(rows):
            if row["reach"] == 100 and row["candidate"] != "portable":
                size = f"2^{row['size'].bit_length() - 1}"
                yield size, f"{title}, {MODES[row['candidate']]}", gain(row, "jnp")


def cost_cells():
    for title, rows in load("costs").items():
        for row in rows:
            parts = [figure(row["cost"]["median"])] if row["cost"] else []
            if (row["temporary_bytes"] or 0) >= 2**19:
                parts.append(f"{row['temporary_bytes'] / 2**20:.0f} MiB")
            yield row["label"], title, ", ".join(parts)


def workload(row):
    return f"{row['program'].replace('_', ' ')}, {row['kind']}"


def workload_gains():
    """Each workload's gain, by configuration and mode."""
    gains = {}
    for title, rows in load("workloads").items():
        for row in rows:
            column = f"{title}, {MODES.get(row['mode'], row['mode'])}"
            gains.setdefault(column, {})[workload(row)] = row["times_faster"]["median"]
    return gains


def workload_cells():
    for column, gains in workload_gains().items():
        yield from ((name, column, figure(value)) for name, value in gains.items())
        yield "**geometric mean**", column, figure(statistics.geometric_mean(gains.values()))


def overhead_cells():
    tenfold = load("tenfold")
    for title, rows in load("workloads").items():
        for row, large in itertools.zip_longest(rows, tenfold.get(title, [])):
            if row["mode"] != "default":
                continue
            name, memory = workload(row), np.divide(row["temporary_bytes"], 2**20)
            yield name, f"{title}, compile", "{} / {}".format(*row["compile_ms"])
            yield name, f"{title}, temporaries", "{:.1f} / {:.1f}".format(*memory)
            if large:
                growth = large["ms"] / row["ms"] / 10
                peers = growth * large["times_faster"]["median"] / row["times_faster"]["median"]
                yield name, f"{title}, growth", f"{growth:.1f} / {peers:.1f}"


def page():
    """docs/performance.md as it should be: its own introduction, then the generated part."""
    blocks = [
        "## Whole programs",
        f"![Times faster than jnp in whole programs]({CHART.name})",
        "Times faster than `jnp`:",
        pivot("program", workload_cells()),
        "Ours / `jnp`'s in the default mode: compile time in ms, temporary memory in MiB, and "
        "growth, which is the time per element at ten times the size over that at the usual size.",
        pivot("program", overhead_cells()),
        "## Single operators",
        "Times faster than `jnp`, in float32:",
        pivot("operator", operator_cells("float32")),
        "In float64:",
        pivot("operator", operator_cells("float64")),
        "On complex input, in the default mode:",
        pivot("operator", complex_cells()),
        "float32 `cos` up to 100, by size:",
        pivot("elements", size_cells()),
        f"Times faster than other libraries, in float32, with {next(iter(load('float32')))}:",
        pivot("operator", outside_cells()),
        "## Relative costs",
        "The first one's time over the second's, so lower is better, and any temporary memory.",
        pivot("", cost_cells()),
    ]
    return regenerated(PAGE, MARKER, blocks)


def draw():
    gains = workload_gains()
    chart = matplotlib.figure.Figure(figsize=(8, 7.5), layout="constrained")
    axes, height = chart.subplots(), 0.8 / len(gains)
    for i, (column, values) in enumerate(gains.items()):
        places = np.arange(len(values)) + (i + 0.5) * height - 0.4
        color = matplotlib.colormaps["tab20"](i)
        axes.barh(places, np.log2(list(values.values())), height, label=column, color=color)
    axes.set_yticks(range(len(values)), list(values))
    powers = range(math.ceil(axes.get_xlim()[0]), math.floor(axes.get_xlim()[1]) + 1)
    axes.set_xticks(powers, [f"{2.0**power:g}" for power in powers])
    axes.set(xlabel="times faster than jnp", ylim=(len(values) - 0.5, -0.5))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.grid(axis="x", alpha=0.3)
    chart.legend(loc="outside upper center", ncols=len(gains) // 2)
    chart.savefig(CHART, dpi=90, metadata={"Software": None})


def write():
    PAGE.write_text(page(), encoding="utf-8")
    draw()
