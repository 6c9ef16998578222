"""The report that `substitutions` gives."""

import collections
import dataclasses
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax.jaxprs import opened
from jax_ascend_ops._programs import elementwise, graph, interpreter, merging, source_lines
from jax_ascend_ops._programs.formulas import placeholder, recognition
from jax_ascend_ops._programs.policy import NOT_NAMED, Policy

_REPLACED, _LEFT, _INEXACT = "replaced", "left: ", "inexact: we have no such operator"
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
        places = list(dict.fromkeys(f"{os.path.basename(str(s.file))}:{s.line}" for s in own))
        more = [f"{len(places) - _SHOWN_LINES} more"] * (len(places) > _SHOWN_LINES)
        return f"  ({', '.join(places[:_SHOWN_LINES] + more)})" if places else ""


def of(jaxpr: Any, policy: Policy) -> Substitutions:
    report = Substitutions({}, {}, {}, tuple(_sites(jaxpr, policy, None, None)))
    counts = collections.Counter(site[:2] for site in report.sites)
    for (name, fate), count in sorted(counts.items(), key=lambda item: item[0][0]):
        if fate.startswith(_LEFT):
            report.left.setdefault(name, {})[fate.removeprefix(_LEFT)] = count
        else:
            totals = report.inexact if fate == _INEXACT else report.replaced
            totals[name] = totals.get(name, 0) + count
    return report


def _sites(jaxpr: Any, policy: Policy, closed: str | None, caller: Any) -> Iterator[Site]:
    """`closed` is why nothing here is replaced, and `caller` the traceback to blame, if any."""
    if policy.stabilizes and not closed:
        program, findings = recognition.stabilized(jaxpr, policy)
        for formula, root, _, reason in findings:
            fate = _LEFT + reason if reason else _FORMULA + formula.rule.written
            yield Site(
                formula.name, fate, *source_lines.line_of(caller or root.source_info.traceback)
            )
    else:
        program = graph.flattened(
            opened(jaxpr), lambda e: not policy.why_closed(e), lambda _: False
        )
    left = dict.fromkeys(merging.merged(program, policy.mode), merging.REASON)
    left |= dict.fromkeys(policy.declined(program), NOT_NAMED)
    for eqn in program.eqns:
        traceback = caller or eqn.source_info.traceback
        if eqn.primitive is placeholder.operator_p:
            continue
        if operator := policy.operator_for(eqn):
            reason = closed or policy.why_left(eqn) or left.get(eqn)
            yield Site(
                operator.name,
                _LEFT + reason if reason else _REPLACED,
                *source_lines.line_of(traceback),
            )
        elif _is_inexact(eqn):
            yield Site(eqn.primitive.name, _INEXACT, *source_lines.line_of(traceback))
        for body in graph.bodies(eqn):
            blamed = traceback if graph.is_call(eqn) and source_lines.is_built_in(body) else caller
            inside = _sites(body, policy, closed or policy.why_closed(eqn), blamed)
            sharded = policy.stabilizes and eqn.primitive.name == "shard_map"
            yield from _listed_under_mesh(eqn, inside) if sharded else inside


def _listed_under_mesh(eqn: JaxprEqn, sites: Iterator[Site]) -> list[Site]:
    """Lists the sites of a `shard_map`'s body while tracing under its mesh.

    Finding a formula's site traces its stable form, which needs that mesh.
    """
    found: list[Site] = []

    def body(*_: Any) -> tuple[()]:
        found.extend(sites)
        return ()

    with eqn.ctx.manager:
        jax.make_jaxpr(interpreter.under_mesh(eqn, body, ()))(*(x.aval for x in eqn.invars))
    return found


def _is_inexact(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    if name in ("abs", "sign", "sqrt"):  # Of a complex number, each takes several steps.
        return graph.type_of(eqn.invars[0]).dtype.kind == "c"
    return name in elementwise.INEXACT or name == "cumlogsumexp"
