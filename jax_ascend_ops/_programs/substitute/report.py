"""The report that `substitutions` gives."""

import collections
import dataclasses
from typing import Any, NamedTuple

from jax_ascend_ops._programs.ir import notes, source_lines
from jax_ascend_ops._programs.substitute.operators import LACKING

_REPLACED, _LEFT, _INEXACT = "replaced", "left: ", f"inexact: {LACKING}"
_FORMULA = "replaces "
_SHOWN_LINES = 3


class Site(NamedTuple):
    """One place in a program: its function, what becomes of it, and its source line if known."""

    name: str
    fate: str
    file: str | None
    line: int | None


@dataclasses.dataclass(frozen=True)
class Substitutions:
    """Counts of the places in a program, by operator. Printed, it is a table.

    Attributes:
      replaced: For each operator, the number of places that would get it, for a primitive or
        for a whole formula.
      left: For each operator, the number of places that would stay JAX's, by reason.
      inexact: For each function that JAX approximates and that we lack, the number of places.
        Their last bits depend on the device and on the version of jax.
      sites: Every place, in the order of the program, with its `name`, `fate`, `file` and `line`.
    """

    __module__ = "jax_ascend_ops"

    replaced: dict[str, int]
    left: dict[str, dict[str, int]]
    inexact: dict[str, int] = dataclasses.field(default_factory=dict)
    sites: tuple[Site, ...] = dataclasses.field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        formulas = collections.Counter(s[:2] for s in self.sites if s.fate.startswith(_FORMULA))
        rows = [(name, count, fate) for (name, fate), count in sorted(formulas.items())]
        for name, count in self.replaced.items():
            alone = count - sum(n for (other, _), n in formulas.items() if other == name)
            rows += [(name, alone, _REPLACED)] * bool(alone)
        for name, reasons in self.left.items():
            rows += [(name, count, _LEFT + reason) for reason, count in reasons.items()]
        rows += [(name, count, _INEXACT) for name, count in self.inexact.items()]
        width = max([8, *(len(name) for name, _, _ in rows)])
        lines = [f"{name:{width}}{n:5}  {fate}{self._where(name, fate)}" for name, n, fate in rows]
        return "\n".join(lines) or "nothing to replace"

    def _where(self, name: str, fate: str) -> str:
        own = (site for site in self.sites if site[:2] == (name, fate) and site.file)
        places = list(dict.fromkeys(str(source_lines.Line(s.file, s.line)) for s in own))
        more = [f"{len(places) - _SHOWN_LINES} more"] * (len(places) > _SHOWN_LINES)
        return f"  ({', '.join(places[:_SHOWN_LINES] + more)})" if places else ""


def of(closed: Any) -> Substitutions:
    """The report that the notes in a jaxpr give."""
    report = Substitutions({}, {}, {}, tuple(_site(note) for note, _ in notes.collected(closed)))
    counts = collections.Counter(site[:2] for site in report.sites)
    for (name, fate), count in sorted(counts.items(), key=lambda item: item[0][0]):
        if fate.startswith(_LEFT):
            report.left.setdefault(name, {})[fate.removeprefix(_LEFT)] = count
        else:
            totals = report.inexact if fate == _INEXACT else report.replaced
            totals[name] = totals.get(name, 0) + count
    return report


def _site(note: notes.Note) -> Site:
    if note.why_left:
        fate = _INEXACT if note.why_left == LACKING else _LEFT + note.why_left
    else:
        fate = _FORMULA + note.formula if note.formula else _REPLACED
    return Site(str(note), fate, *source_lines.line_of(note.traceback))
