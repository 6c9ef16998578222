"""Turns the proof's records into the tables and the plot of docs/accuracy.md."""

import functools
import math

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

_COLUMNS = (*modes.GENERAL_MODES, *(mode + ACCELERATOR for mode in modes.GENERAL_MODES), JNP)


def worst(published: dict[Configuration, Records], name: str, dtypes: str, *columns: str) -> str:
    """The largest error in any of these records, rounded up so that it is never flattered."""
    errors = [
        float(record["max_ulp"])
        for records in published.values()
        for key, record in records.items()
        if key.name == name and key.dtype in dtypes.split() and key.column in columns
    ]
    if not errors:
        return "–"
    if (error := max(errors)) >= 100:
        return "∞" if error == math.inf else f"{error:.1e}".replace("e+0", "e").replace("e+", "e")
    digits = 4 if error < 0.51 else 2
    return f"{math.ceil(round(error * 10**digits, 9)) / 10**digits:g}"


def _shown_columns(records: Records, dtype: str) -> list[str]:
    """The columns with results, less any accelerator kernel that another column already shows."""
    shown: dict[str, dict[str, str]] = {}
    for column in _COLUMNS:
        programs = {
            key.name: record["program"]
            for key, record in records.items()
            if (key.dtype, key.column) == (dtype, column) and not _table.OPERATORS[key.name].exact
        }
        if programs and not (column.endswith(ACCELERATOR) and programs in shown.values()):
            shown[column] = programs
    return list(shown)


def _label(column: str) -> str:
    return column.replace(ACCELERATOR, ", accelerator kernel")


def _title(configuration: Configuration) -> str:
    device = "CPU" if configuration.on_cpu else configuration.device
    cap = f", instructions up to {configuration.max_isa}" if configuration.max_isa else ""
    return f"{device}, jax {configuration.jax}{cap}"


def _row(published: dict[Configuration, Records], name: str) -> list[str]:
    error = functools.partial(worst, published, name)
    default, portable, fast = modes.GENERAL_MODES
    misrounded = [
        record["misrounded"]
        for configuration, records in published.items()
        if configuration.on_cpu
        and not configuration.max_isa
        and (record := records.get(Key(name, "float32", default)))
    ]
    return [
        f"`{name}`",
        error("float32", default),
        f"{max(misrounded):,}" if misrounded and name in _table.UNARY else "–",
        error("float32", portable, default + ACCELERATOR),
        error("float32", fast, fast + ACCELERATOR),
        error("float16 bfloat16", default, portable),
        error("float64", default, portable),
        error("float64", fast),
    ]


def _source(configuration: Configuration, records: Records) -> list[str]:
    for key, record in records.items():
        if record["coverage"] != proof_records.coverage(key):
            raise ValueError(f"{key} covers only {record['coverage']}, so cannot be published")
    path = configuration.path(proof_records.PUBLISHED).relative_to(PAGE.parent).as_posix()

    def swept(rounded: bool) -> str:
        coverages = {
            record["coverage"]
            for key, record in records.items()
            if key.dtype == "float32" and not key.sampled and key.column != JNP
            if (key.mode == modes.ROUNDED) == rounded and (rounded or "checksum" not in record)
        }
        return "; ".join(sorted(coverages)) or "–"

    machines = "; ".join(sorted({record["cpu"] for record in records.values()}))
    return [f"[{_title(configuration)}]({path})", machines, swept(True), swept(False)]


def _checksum(published: dict[Configuration, Records], name: str, dtype: str) -> str:
    keys = [Key(name, dtype, modes.ROUNDED + suffix) for suffix in ("", ACCELERATOR)]
    found = {records[k]["checksum"] for records in published.values() for k in keys if k in records}
    if len(found) > 1:
        raise ValueError(f"the checksums of {name} in {dtype} differ between configurations")
    return f"`{found.pop()}`" if found else "–"


def _checksums(published: dict[Configuration, Records]) -> str:
    dtypes = [dtype for dtype in proof_records.DTYPES if modes.serves(modes.ROUNDED, dtype)]
    rows = ([f"`{n}`", *(_checksum(published, n, t) for t in dtypes)] for n in _table.ROUNDABLE)
    return table(["operator", *dtypes], rows)


def page(published: dict[Configuration, Records]) -> str:
    """docs/accuracy.md as it should be: its own introduction, then the generated part."""
    header = ["operator", "float32", "misrounded", "float32 portable", "float32 fast", "16 bits"]
    blocks = [
        table([*header, "float64", "float64 fast"], (_row(published, n) for n in _table.IN_ULP)),
        table(
            ["records", "machine", "float32, correctly rounded", "float32, other modes"],
            (_source(*each) for each in published.items()),
        ),
        f"![Largest float32 error in each binade]({PLOT.name})",
        "## Checksums",
        'In `"correctly_rounded"`, every record above has no misrounded result, and these '
        "[checksums](reproducibility.md#checking-a-device).",
        _checksums(published),
    ]
    return regenerated(PAGE, MARKER, blocks)


def _draw(configuration: Configuration, records: Records) -> None:
    names = [
        name for name, operator in _table.UNARY.items() if not operator.exact and not operator.parts
    ]
    figure = plot.new_figure(13, 2 * math.ceil((len(names) + 1) / 4))
    panels = list(figure.subplots(math.ceil((len(names) + 1) / 4), 4).flat)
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
        _draw(*proof_records.newest(published))
