"""Goes through a program in order, and replaces each formula at its last equation.

A replaced formula's steps stay in view, and so does its stable form. So a longer formula can match
either, and whatever is not needed in the end is dropped.
"""

import collections
import functools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._programs.ir import kinds, notes
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    Program,
    is_differentiated,
    is_real,
    is_transposed,
    type_of,
    variables,
)
from jax_ascend_ops._programs.stabilize import cancellation, catalog, matching, reading, replacing
from jax_ascend_ops._programs.stabilize.catalog import Formula
from jax_ascend_ops._programs.stabilize.replacing import Operand
from jax_ascend_ops._programs.stabilize.terms import PRODUCT, RECIPROCAL, SUM, Constant, Node, Term
from jax_ascend_ops._programs.substitute import policy, saturation
from jax_ascend_ops._programs.substitute.job import Job

_CANCELS = "its rounding error cancels that of another step"
_SUMS = lax.add_p, lax.sub_p
_MOST_NEAR = 500  # Beyond so many nodes, to try every pattern is as quick as to rule some out.
_MOST_STEPS = 5000  # No formula is so long.


def replace_formulas(program: Program, job: Job) -> Program:
    """Puts in the stable form of each formula, unless the program relies on its rounding error."""
    kept: set[JaxprEqn] = set()
    while True:
        search = _Search(program, job, kept)
        stable = search.result()
        if not (more := set(search.relied_on(stable)) - kept):
            search.note_slopes(stable, job)
            return stable
        kept |= more


def _candidates(
    eqn: JaxprEqn, term: Term, patterns: Mapping[Formula, matching.Pattern]
) -> list[tuple[Formula, matching.Pattern, float]]:
    """The formulas that may end here, longest first. Each comes with a factor that scales it."""
    kinds, found = {form.node.kind for form in term.forms()}, []
    if eqn.primitive is lax.div_p and RECIPROCAL in kinds:
        kinds.add(PRODUCT)  # Its numerator is a power of two.
    near = matching.functions_near(term, _MOST_NEAR)
    for formula, pattern in patterns.items():
        if pattern.term.node.kind in kinds and (near is None or pattern.functions <= near):
            # The operand of a negation has already been tried, so a negation is not tried with the
            # factor -1. A sum may have a factor distributed over it, as in 0.5 + 0.5 * tanh(x), but
            # in any other formula a factor could overflow too early.
            factors = [1.0] if eqn.primitive is lax.neg_p else [1.0, -1.0]
            if eqn.primitive in _SUMS and pattern.term.node.kind == SUM:
                factors.append(term.scale / pattern.term.scale)
            found += [(formula, pattern, factor) for factor in dict.fromkeys(factors)]
    return sorted(found, key=lambda each: (-each[1].size, len(each[1].variables), each[2] != 1))


class _Search:
    """One pass through a program, which leaves as written the formulas whose roots are `kept`."""

    def __init__(self, program: Program, job: Job, kept: Collection[JaxprEqn]) -> None:
        self._program, self._job, self._kept = program, job, kept
        self._reader = reading.Reader(job.policy.mode, program.consts)
        self._patterns = functools.cache(catalog.patterns)
        self._eqns: list[JaxprEqn] = []
        self._source: dict[Var, JaxprEqn] = {}
        self._notes: dict[JaxprEqn, notes.Note] = {}
        self._successors: dict[Var, Var] = {}
        self._made_notes: dict[JaxprEqn, tuple[notes.Note, bool]] = {}
        self._made: dict[Hashable, Var] = {}
        # For each replaced formula, the nodes between its operands and root.
        self._steps: dict[JaxprEqn, set[Node]] = {}
        for eqn in program.eqns:
            self._add(eqn)

    def _add(self, eqn: JaxprEqn) -> None:
        self._eqns.append(eqn)
        self._source |= dict.fromkeys(eqn.outvars, eqn)
        self._reader.read(eqn)
        if len(eqn.outvars) == 1 and is_real(var := eqn.outvars[0]):
            term = self._reader.term(var)
            if term.node.operands and reading.fills(term, var):
                self._recognise(eqn, term)

    def _recognise(self, eqn: JaxprEqn, term: Term) -> None:
        (var,) = eqn.outvars
        dtype, mode = type_of(var).dtype, self._job.policy.mode
        for formula, pattern, factor in _candidates(eqn, term, self._patterns(dtype)):
            if formula.rule.where and eqn not in self._own:
                continue
            if not (found := matching.match(pattern, term.times(1 / factor))):
                continue
            if term.node.kind == formula.name and not formula.rule.stable:
                continue  # It is that operator already, as log1p(x) is log(1 + x).
            reason = _CANCELS if eqn in self._kept else _why_refused(self._job, formula, dtype)
            note = notes.note(formula.name, eqn, reason, formula.rule.written)
            if reason:
                self._notes.setdefault(eqn, note)
                continue
            note.is_safe = not formula.rule.where
            operands = self._operands(eqn, list(map(found.value, pattern.variables)))
            if not all(map(self._is_in_range, formula.variables, operands)):
                continue
            recipe = formula, factor, tuple(operands), found.along
            if (key := (*recipe, term, var.aval)) not in self._made:
                if formula.rule.where:
                    written = Operand(term.times(1 / factor), self._copy(eqn), term.scale)
                    recipe = formula, factor, (*operands, written), found.along
                if not (stable := replacing.equations(eqn, *recipe, mode)):
                    continue
                for step in stable.eqns:
                    tells = step is stable.eqns[-1] or step.primitive is lax.select_n_p
                    tells |= kinds.has(step, Kind.KERNEL | Kind.CALL)
                    self._add(notes.noted(step, [note] * tells))
                self._made[key] = stable.eqns[-1].outvars[0]
                term.node.equals.append(self._reader.term(self._made[key]).times(1 / term.scale))
            self._successors[var] = self._made[key]
            self._reader.origins.pop(var, None)
            inner = (x.node for node, xs in found.found.items() if node.operands for x in xs)
            self._steps[eqn] = set(inner) - {term.node}
            self._made_notes[eqn] = note, bool(formula.rule.where)
            return

    @staticmethod
    def _is_in_range(variable: str, operand: Operand) -> bool:
        """A factor `a` takes up any scale of its product, and must not be made to overflow."""
        return variable != "a" or not operand.var or abs(operand.term.scale) <= operand.reach

    def _copy(self, root: JaxprEqn) -> Var:
        """A formula's value as it is written, though a shorter formula may end there too."""
        copy = root.replace(outvars=[Var(root.outvars[0].aval)])
        self._add(copy)
        self._reader.origins.pop(copy.outvars[0], None)
        return copy.outvars[0]

    def _operands(self, root: JaxprEqn, wanted: Sequence[Term]) -> list[Operand]:
        """Each term with the variable that holds it on the way to this very root."""
        nodes = {x.node for x in wanted if not isinstance(x.node.kind, Constant)}
        holders: dict[Node, Var] = {}
        reaches: dict[Node, float] = {}
        waiting, seen = variables(root.invars), set[Var]()
        for var in waiting:
            if len(holders) == len(nodes) or len(seen) > _MOST_STEPS:
                break
            if var not in seen:
                seen.add(var)
                origin = self._reader.origins.get(var, var)
                term = self._reader.term(origin)
                if term.node in nodes and reading.fills(term, origin):
                    holders.setdefault(term.node, origin)
                    reaches.setdefault(
                        term.node, max(abs(term.scale), abs(self._reader.term(var).scale))
                    )
                elif origin in self._source:
                    waiting += variables(self._source[origin].invars)
                    waiting += [self._successors[origin]] if origin in self._successors else []
        scales = {node: self._reader.term(var).scale for node, var in holders.items()}
        return [
            Operand(x, holders.get(x.node), scales.get(x.node, 1.0), reaches.get(x.node, 1.0))
            for x in wanted
        ]

    def _last(self, var: Var) -> Var:
        return self._last(self._successors[var]) if var in self._successors else var

    def result(self) -> Program:
        eqns = (notes.noted(e, [self._notes[e]]) if e in self._notes else e for e in self._eqns)
        return self._program.having(eqns).renamed(self._last).pruned()

    def note_slopes(self, stable: Program, job: Job) -> None:
        """Marks each formula whose backward pass still divides by a step that it was rid of."""
        if not any(map(is_transposed, stable.eqns)):
            return
        uses = saturation.uses(stable, job.use)
        divisors = {self._reader.term(var).node for var, use in uses.items() if use}
        for root, (note, is_limit) in self._made_notes.items():
            steps = self._steps[root]
            rounds = any(step.kind not in (SUM, PRODUCT, RECIPROCAL) for step in steps)
            if is_differentiated(root) and (is_limit or (rounds and steps & divisors)):
                note.slope_is_left = True

    def relied_on(self, stable: Program) -> Iterator[JaxprEqn]:
        """The roots of the formulas whose rounding error cancels one that is still there."""
        holders = collections.defaultdict(list)
        for var in filter(is_real, self._source):
            holders[self._reader.term(var).node].append(var)
        written = self._program.having(self._eqns)
        for root, steps in self._steps.items():
            result = self._last(root.outvars[0])
            for step in steps if root in self._own and stable.users[result] else ():
                at_one = step.kind != PRODUCT  # A phase cancels wherever its sine is small.
                sizes = {
                    self._last(x): self._reader.term(x).scale if at_one else np.nan
                    for x in holders[step]
                }
                read = {var: size for var, size in sizes.items() if stable.users[var]}
                error = read and cancellation.error_at(written, holders[step], root)
                if error and cancellation.cancels(stable, read, result, error, self._job.use):
                    yield root

    @functools.cached_property
    def _own(self) -> set[JaxprEqn]:
        return set(self._program.eqns)


def _why_refused(job: Job, formula: Formula, dtype: np.dtype) -> str | None:
    """Why a recognised formula stays as it is written, or None if it does not."""
    mode = job.policy.mode
    if not job.policy.allows(formula.name):
        return policy.NOT_NAMED
    reasons = (policy.refusal(op, mode, *[dtype] * op.arity) for op in formula.operators)
    return next(filter(None, reasons), None)
