"""Goes through a program in order, and replaces each formula at its last equation.

A replaced formula's steps stay in view, and so does its stable form. So a longer formula can match
either, and whatever is not needed in the end is dropped.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax.jaxprs import Atom, opened
from jax_ascend_ops._programs import graph, saturation
from jax_ascend_ops._programs.formulas import catalog, matching, reading, replacing
from jax_ascend_ops._programs.formulas.catalog import Formula
from jax_ascend_ops._programs.formulas.terms import PRODUCT, RECIPROCAL, SUM, Constant, Node, Term
from jax_ascend_ops._programs.graph import Graph
from jax_ascend_ops._programs.policy import Policy
from jax_ascend_ops._programs.saturation import Use

_CANCELS = "its rounding error cancels that of another step"
_SUMS = lax.add_p, lax.sub_p


class Finding(NamedTuple):
    """A formula in a program.

    Attributes:
      root: Its last equation.
      steps: The variables that it is made of.
      why_left: Why it is not replaced, or None if it is.
    """

    formula: Formula
    root: JaxprEqn
    steps: frozenset[Var]
    why_left: str | None = None


class Stabilized(NamedTuple):
    """A program with stable forms in it, and the formulas that its results depend on."""

    program: Graph
    findings: list[Finding]


def stabilized(closed: Any, policy: Policy, use: Use = Use.PLAIN, caller: Any = None) -> Stabilized:
    """`use` is that of the program's results, and `caller` is as for `graph.flattened`."""

    def merges(eqn: JaxprEqn) -> bool:  # Then x[0] is the same operand each time it is written.
        return eqn.primitive is lax.slice_p or policy.replaces(eqn)

    jaxpr = opened(closed)
    program = graph.flattened(jaxpr, lambda eqn: not policy.why_closed(eqn), merges, caller=caller)
    known = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False))
    first = _Pass(program, known, policy, ())
    result = first.result()
    kept = first.needed_as_written(result, use)
    return _Pass(program, known, policy, kept).result() if kept else result


def _candidates(
    eqn: JaxprEqn, term: Term, patterns: Mapping[Formula, matching.Pattern]
) -> list[tuple[Formula, matching.Pattern, float]]:
    """The formulas that may end here, longest first. Each comes with a factor that scales it."""
    kinds, found = {form.node.kind for form in term.forms()}, []
    if eqn.primitive is lax.div_p and RECIPROCAL in kinds:
        kinds.add(PRODUCT)  # Its numerator is a power of two.
    for formula, pattern in patterns.items():
        if pattern.term.node.kind in kinds:
            # The operand of a negation has already been tried, so a negation is not tried with the
            # factor -1. A sum may have a factor distributed over it, as in 0.5 + 0.5 * tanh(x), but
            # in any other formula a factor could overflow too early.
            factors = [1.0] if eqn.primitive is lax.neg_p else [1.0, -1.0]
            if eqn.primitive in _SUMS and pattern.term.node.kind == SUM:
                factors.append(term.scale / pattern.term.scale)
            found += [(formula, pattern, factor) for factor in dict.fromkeys(factors)]
    return sorted(found, key=lambda each: (-each[1].size, len(each[1].variables), each[2] != 1))


class _Pass:
    def __init__(
        self, program: Graph, known: Mapping[Var, Any], policy: Policy, kept: Collection[JaxprEqn]
    ) -> None:
        self._policy, self._kept, self._results = policy, kept, program.results
        self._reader = reading.Reader(policy.mode, known)
        self._patterns = functools.cache(catalog.patterns)
        self._eqns: list[JaxprEqn] = []
        self._findings: dict[Var, Finding] = {}
        self._successors: dict[Var, Atom] = {}
        self._replaced: dict[Node, Var] = {}
        for eqn in program.eqns:
            self._add(eqn)

    def _add(self, eqn: JaxprEqn) -> None:
        self._eqns.append(eqn)
        self._reader.read(eqn)
        if len(eqn.outvars) != 1 or not reading.is_real(var := eqn.outvars[0]):
            return
        term = self._reader.term(var)
        if not term.node.operands or not reading.fills(term, var):
            return
        earlier = self._replaced.get(term.node)
        if earlier and self._reader.term(earlier) == term and earlier.aval == var.aval:
            self._successors[var] = earlier
        else:
            self._recognise(eqn, term)

    def _recognise(self, eqn: JaxprEqn, term: Term) -> None:
        (var,) = eqn.outvars
        dtype = graph.type_of(var).dtype
        for formula, pattern, factor in _candidates(eqn, term, self._patterns(dtype)):
            if not (found := matching.match(pattern, term.times(1 / factor))):
                continue
            if term.node.kind == formula.name and not formula.rule.stable:
                continue  # It is that operator already, as log1p(x) is log(1 + x).
            inner = (x for node, xs in found.found.items() if node.operands for x in xs)
            steps = frozenset(x.node.holder[0] for x in inner if x.node.holder)
            if (
                reason := _CANCELS
                if eqn in self._kept
                else self._policy.why_refused(formula, dtype)
            ):
                self._findings.setdefault(var, Finding(formula, eqn, steps, reason))
                continue
            operands = list(map(found.value, pattern.variables))
            if stable := replacing.equations(eqn, formula, factor, operands, found.along):
                self._findings[var] = Finding(formula, eqn, steps)
                self._replace(var, term, stable)
                return

    def _replace(self, var: Var, term: Term, stable: Graph) -> None:
        for eqn in stable.eqns:
            self._add(eqn)
        (self._successors[var],) = stable.results
        term.node.equals.append(self._reader.term(stable.results[0]).times(1 / term.scale))
        term.node.holder = var, term.scale
        self._replaced[term.node] = var

    def _last(self, atom: Atom, visit: Callable[[Var], Any] = lambda _: None) -> Atom:
        while isinstance(atom, Var):
            visit(atom)
            if atom not in self._successors:
                break
            atom = self._successors[atom]
        return atom

    def result(self) -> Stabilized:
        renamed = Graph(self._eqns, self._results).renamed(self._last)
        live, read = set(renamed.live), set[Var]()
        pairs = zip(self._eqns, renamed.eqns, strict=True)
        for atom in [*self._results, *(x for old, new in pairs if new in live for x in old.invars)]:
            self._last(atom, read.add)
        findings = [finding for var, finding in self._findings.items() if var in read]
        return Stabilized(Graph(renamed.live, renamed.results), findings)

    def needed_as_written(self, result: Stabilized, use: Use) -> set[JaxprEqn]:
        """The roots of formulas such as 1 - y that must keep their rounding error.

        In a differentiated program, the slope y · (1 - y) may be divided by a difference that is
        not recognised, such as 1 - clip(y). The quotient is right only if both are rounded alike.
        The same holds where a program corrects log(1 + x) by the factor x / ((1 + x) - 1).
        """
        uses, source = saturation.uses(result.program, use), result.program.source

        def is_divided_by(var: Var) -> bool:
            operator = self._policy.operator_for(source[var]) if var in source else None
            return bool(operator and operator.slope_from_result) and uses.get(var) is Use.COMPLEMENT

        def is_slope(finding: Finding) -> bool:
            (var,) = finding.root.outvars
            divisor = any(map(uses.get, graph.variables([self._last(var)])))
            difference = self._reader.term(var).node.kind == SUM
            return difference and not divisor and any(map(is_divided_by, finding.steps))

        sums = (eqn.outvars[0] for eqn in result.program.eqns if eqn.primitive in _SUMS)
        undone = {var for total in sums for var in _undone(self._reader.term(total).node)}
        return {
            finding.root
            for finding in result.findings
            if not finding.why_left and (is_slope(finding) or undone & finding.steps)
        }


def _undone(node: Node) -> list[Var]:
    """If this is (c + x) - c, which measures a rounding error, the variable that holds c + x."""

    def constants(node: Node) -> set[Term]:
        return {x for x in node.operands if node.kind == SUM and isinstance(x.node.kind, Constant)}

    inner = (x.node for x in node.operands if x.scale == -1 and constants(x.node) & constants(node))
    return [each.holder[0] for each in inner if each.holder]
