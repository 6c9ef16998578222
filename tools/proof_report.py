"""Turns the proof's records into the tables and the plot of docs/accuracy.md."""

import math
from collections.abc import Callable

from jax_ascend_ops import _table
from jax_ascend_ops._core import modes
from jax_ascend_ops._testing import plot
from tools import proof_records
from tools.markdown import regenerated, table
from tools.proof_records import ACCELERATOR, JNP, Configuration, Key, Record

PAGE = proof_records.ROOT / "docs" / "accuracy.md"
PLOT = proof_records.ROOT / "docs" / "accuracy.png"
MARKER = "<!-- Everything below is written by `python -m tools.prove`. -->"

Records = dict[Key, Record]

_COLUMNS = (*modes.MODES, *(mode + ACCELERATOR for mode in modes.MODES), JNP)


def _bounds_table() -> str:
    def cell(name: str, mode: modes.Mode) -> str:
        cpu, other = (
            _table.OPERATORS[name].bound(mode, "float32", on) for on in ("cpu", "accelerator")
        )
        single = f"{cpu:g}" if cpu == other else f"{cpu:g} ({other:g} off the CPU)"
        half, double = (
            _table.OPERATORS[name].bound(mode, dtype) for dtype in ("float16", "float64")
        )
        limit = _table.UNARY[name].limit(mode)
        reach = f", for \\|x\\| ≤ {limit:,.0f}" if limit < math.inf else ""
        return f"{half:g} / {single} / {double:g}{reach}"

    groups: dict[tuple[str, ...], list[str]] = {}
    for name, operator in _table.UNARY.items():
        domain = "[{:g}, {:g}]".format(*operator.domain).replace("inf", "∞")
        row = (domain, *(cell(name, mode) for mode in modes.MODES))
        groups.setdefault(row, []).append(f"`{name}`")
    rows = [(", ".join(names), *row) for row, names in groups.items()]
    return table(["operators", "domain", *(f"`{mode}`" for mode in modes.MODES)], rows)


def _shown_columns(records: Records, dtype: str) -> list[str]:
    """The columns with results, less any accelerator kernel that another column already shows."""
    shown: dict[str, dict[str, str]] = {}
    for column in _COLUMNS:
        programs = {
            key.name: record["program"]
            for key, record in records.items()
            if (key.dtype, key.column) == (dtype, column)
        }
        if programs and not (column.endswith(ACCELERATOR) and programs in shown.values()):
            shown[column] = programs
    return list(shown)


def _label(column: str) -> str:
    return column.replace(ACCELERATOR, ", accelerator kernel")


def _error_cell(record: Record) -> str:
    error = float(record["max_ulp"])
    # Rounded up, so that a figure is never better than its measurement.
    text = f"{math.ceil(error * 1e4) / 1e4:.4f}" if error < 1000 else f"{error:.2g}"
    return f"{text} ({record['misrounded']:,})"


def _input_cell(record: Record) -> str:
    return f"`{record['worst_input']}`"


def _results_table(records: Records, dtype: str, cell: Callable[[Record], str]) -> str:
    columns = _shown_columns(records, dtype)
    rows = []
    for name in _table.UNARY:
        found = [records.get(Key(name, dtype, column)) for column in columns]
        if any(found):
            rows.append([f"`{name}`", *(cell(record) if record else "–" for record in found)])
    return table(["operator", *map(_label, columns)], rows)


def _title(configuration: Configuration) -> str:
    device = "CPU" if configuration.on_cpu else configuration.device
    cap = f", instructions up to {configuration.max_isa}" if configuration.max_isa else ""
    return f"{device}, jax {configuration.jax}{cap}"


def _section(configuration: Configuration, records: Records) -> list[str]:
    for key, record in records.items():
        if record["coverage"] != proof_records.coverage(key.dtype):
            raise ValueError(f"{key} covers only {record['coverage']}, so cannot be published")
    blocks = [f"### {_title(configuration)}"]
    for dtype in proof_records.DTYPES:
        if not _shown_columns(records, dtype):
            continue
        covered = f"{proof_records.SAMPLES:,} samples" if dtype == "float64" else "every input"
        errors = _results_table(records, dtype, _error_cell)
        inputs = _results_table(records, dtype, _input_cell)
        if dtype == "float32":
            blocks += [f"float32, {covered}:", errors]
            summary, folded = "float32, worst inputs", [inputs]
        else:
            summary, folded = f"{dtype}, {covered}", [errors, "Worst inputs:", inputs]
        blocks += [f"<details><summary>{summary}</summary>", *folded, "</details>"]
    return blocks


def page(published: dict[Configuration, Records]) -> str:
    """docs/accuracy.md as it should be: its own introduction, then the generated part."""
    blocks = [
        "## Bounds",
        "The largest error allowed, in ULP, as 16 and 8 bits / float32 / float64.",
        _bounds_table(),
    ]
    if published:
        blocks += [
            "## Measurements",
            "Each cell is the largest error in ULP, rounded up, and in brackets the number of "
            "results that are not correctly rounded.",
            f"![Largest float32 error in each binade; {_title(next(iter(published)))}]"
            f"({PLOT.name})",
        ]
    for configuration, records in published.items():
        blocks += _section(configuration, records)
    return regenerated(PAGE, MARKER, blocks)


def _draw(configuration: Configuration, records: Records) -> None:
    names = [
        name for name, operator in _table.UNARY.items() if not operator.exact and not operator.parts
    ]
    figure = plot.new_figure(11, 2.2 * math.ceil((len(names) + 1) / 3))
    panels = list(figure.subplots(math.ceil((len(names) + 1) / 3), 3).flat)
    for name, axes in zip(names, panels, strict=False):
        keys = [Key(name, "float32", column) for column in _shown_columns(records, "float32")]
        curves = {
            _label(key.column): {int(e): float(v) for e, v in records[key]["by_binade"].items()}
            for key in keys
            if key in records
        }
        plot.draw(axes, name, curves)
    for axes in panels[len(names) :]:
        axes.axis("off")
    handles, labels = panels[0].get_legend_handles_labels()
    panels[-1].legend(handles, labels, loc="center", title=f"float32; {_title(configuration)}")
    figure.savefig(PLOT, dpi=90, metadata={"Software": None})


def write() -> None:
    """Brings the page and its plot up to date with the published records."""
    published = proof_records.load_published()
    PAGE.write_text(page(published), encoding="utf-8")
    if published:
        _draw(*next(iter(published.items())))
