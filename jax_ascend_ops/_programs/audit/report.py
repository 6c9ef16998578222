"""The report that `audit` gives."""

import dataclasses
import linecache
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from jax_ascend_ops._programs.audit import examples
from jax_ascend_ops._programs.ir.source_lines import Line

_ADVICE = {
    examples.OVERFLOW: "Shift or scale the values, or work with their logarithms.",
    examples.UNDERFLOW: "Shift or scale the values, or work with their logarithms.",
    examples.NAN: "Keep the operand in the function's domain, in a branch that `where` drops too.",
    examples.CANCELLATION: "Rewrite it so that no two nearly equal numbers are subtracted.",
    examples.PHASE: "Use ops.sincos_product or ops.rotary_table, or reduce the phase first.",
    examples.FUNCTION: "Compute this step in a wider type.",
    examples.ROUNDING: "Compute these steps in a wider type.",
}
_CURE = "Wrap the function in ops.stabilize."
_IN_GRADIENT = "This program is a gradient: try jax.grad(ops.stabilize(f))."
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
      cured: Whether it is gone under `stabilize`.
      detail: The step's name, with what it gives at the example and what float64 does.
      advice: What to do.
    """

    file: str | None
    line: int | None
    kind: str
    error: float
    example: tuple[float, ...]
    cured: bool
    detail: str
    advice: str


Finding.__module__ = "jax_ascend_ops"


class ResultError(NamedTuple):
    """One result's type, and its largest relative error as written and under `stabilize`."""

    name: str
    before: float
    after: float


def advice(kind: str, cured: bool, in_gradient: bool) -> str:
    gradient = in_gradient and kind in (
        examples.OVERFLOW,
        examples.UNDERFLOW,
        examples.CANCELLATION,
    )
    return _CURE if cured else f"{_IN_GRADIENT} {_ADVICE[kind]}" if gradient else _ADVICE[kind]


@dataclasses.dataclass(frozen=True)
class Audit:
    """Where a program loses accuracy on the arguments that it was given. Printed, it is a table.

    Attributes:
      findings: The causes, worst first.
      results: For each floating result, its `name`, and its error `before` and `after` `stabilize`.
        Elements that rounding the inputs would change as much are left out.
      notes: What could not be shadowed or judged.
    """

    __module__ = "jax_ascend_ops"

    findings: list[Finding]
    results: list[ResultError]
    notes: list[str]

    def assert_sound(self) -> None:
        """Raises an AssertionError that shows this report, if it has any finding."""
        if self.findings:
            raise AssertionError(f"the program loses accuracy:\n{self}")

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        for finding in self.findings:
            cure = "cured by stabilize" if finding.cured else "not cured"
            where = Line(finding.file, finding.line)
            yield f"{where}  {finding.kind}  error {finding.error:.2g}  {cure}"
            source = linecache.getline(finding.file or "", finding.line or 0).strip()
            at = f"At {', '.join(f'{x:.7g}' for x in finding.example)}: " if finding.example else ""
            yield from (
                f"    {text}" for text in (source, at + finding.detail, finding.advice) if text
            )
        if not self.findings:
            yield "no findings"
        worst = sorted(self.results, key=lambda result: -result.before)[:_SHOWN]
        width = max([6, *(len(result.name) for result in worst)])
        yield f"\n{'result':{width}}  relative error  with stabilize"
        yield from (f"{name:{width}}  {a:14.2g}  {b:14.2g}" for name, a, b in worst)
        if more := len(self.results) - len(worst):
            yield f"and {more} more, with smaller errors"
        yield from (textwrap.fill(f"Note: {note}", 100) for note in self.notes)
