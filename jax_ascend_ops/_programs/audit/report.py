"""The report that `audit` gives."""

import dataclasses
import linecache
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jax_ascend_ops._programs.ir.source_lines import Line

SOUND, WRONG, EXCUSED, NOT_JUDGED = "sound", "wrong", "ill-conditioned", "not judged"
STABILIZE, WIDE = "stabilize", "wide=True"
_ORDER = WRONG, NOT_JUDGED, EXCUSED, SOUND
_SHOWN = 8  # Results.


class Finding(NamedTuple):
    """A cause of wrong results.

    Attributes:
      file: The user's own file in which it lies, if that is known.
      line: Its line there.
      kind: "overflow", "underflow", "NaN", "cancellation", "rounded phase", "inaccurate function"
        or "accumulated rounding".
      error: The largest relative error of a result that it reaches; infinite for a NaN.
      example: The inputs of its elementwise formula, where that is worst. There are none for a
        step such as a sum over an axis.
      cured: Whether the elements that it spoils are right under `stabilize`.
      detail: The step's name, with what it gives at the example and what float64 does.
      advice: What to do.
      remedy: The cheapest that was run and worked: "stabilize", "wide=True" or None.
    """

    file: str | None
    line: int | None
    kind: str
    error: float
    example: tuple[float, ...]
    cured: bool
    detail: str
    advice: str
    remedy: str | None = None


Finding.__module__ = "jax_ascend_ops"


class ResultError(NamedTuple):
    """One result.

    Attributes:
      name: Its position and type.
      before: Its relative error in norm, or that of its worst wrong element if that is larger.
      later: What `after` is, or a function that finds it.
      verdict: "sound", "wrong", "ill-conditioned" or "not judged".
    """

    name: str
    before: float
    later: float | Callable[[], float]
    verdict: str = ""

    @property
    def after(self) -> float:
        """The same error under `stabilize`. If nothing was found, that is run only now."""
        return self.later() if callable(self.later) else self.later

    def __reduce__(self) -> Any:
        return ResultError, (self.name, self.before, self.after, self.verdict)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ResultError) and self.__reduce__() == other.__reduce__()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<result {self.name}, {self.verdict}, error {self.before:.2g}>"


@dataclasses.dataclass(frozen=True)
class Audit:
    """Where a program loses accuracy on the arguments that it was given. Printed, it is a table.

    Attributes:
      findings: The causes. Those of a NaN come first, and then the worst.
      results: For each result that depends on a float, its `name`, its `verdict`, and its error
        `before` and `after` `stabilize`.
      notes: Why a result could not be judged.
    """

    __module__ = "jax_ascend_ops"

    findings: list[Finding]
    results: list[ResultError]
    notes: list[str]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A stored report may be from before results had verdicts, and findings had remedies."""
        findings = [Finding(*each) for each in state["findings"]]
        findings = [f._replace(remedy=STABILIZE) if f.cured else f for f in findings]
        least = min((f.error for f in findings), default=None)
        results = [ResultError(*each) for each in state["results"]]
        for i, each in enumerate(results):
            is_wrong = least is not None and each.before >= least
            results[i] = each._replace(verdict=each.verdict or (WRONG if is_wrong else SOUND))
        vars(self).update(state, findings=findings, results=results)

    def assert_sound(self, *, allow_unjudged: bool = False) -> None:
        """Raises an AssertionError that shows this report, if a result is wrong or not judged."""
        if self.findings:
            raise AssertionError(f"the program loses accuracy:\n{self}")
        if not allow_unjudged and any(each.verdict == NOT_JUDGED for each in self.results):
            raise AssertionError(
                f"a result could not be judged; pass allow_unjudged=True to accept that:\n{self}"
            )

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        for finding in self.findings:
            cure = f"cured by {finding.remedy}" if finding.remedy else "not cured"
            where = Line(finding.file, finding.line)
            yield f"{where}  {finding.kind}  error {finding.error:.2g}  {cure}"
            source = linecache.getline(finding.file or "", finding.line or 0).strip()
            at = f"At {', '.join(f'{x:.7g}' for x in finding.example)}: " if finding.example else ""
            yield from [f"    {source}"] * bool(source)
            for text in at + finding.detail, finding.advice:
                yield textwrap.indent(textwrap.fill(text, 96), "    ")
        if not self.findings:
            yield "no findings"
        worst = sorted(self.results, key=lambda r: (_ORDER.index(r.verdict), -r.before))[:_SHOWN]
        width = max([6, *(len(result.name) for result in worst)])
        column = "  with stabilize" * bool(self.findings)
        yield f"\n{'result':{width}}  {'verdict':15}  relative error{column}"
        for each in worst:
            after = f"  {each.after:14.2g}" if self.findings else ""
            yield f"{each.name:{width}}  {each.verdict:15}  {each.before:14.2g}{after}"
        if more := len(self.results) - len(worst):
            yield f"and {more} more, none of them worse"
        yield from (textwrap.fill(f"Note: {note}", 100) for note in self.notes)
