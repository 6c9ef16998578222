"""Follows wrong elements back through a program, each to the step at which its error grew most.

A trail starts at an element of a result, and goes at each step to the operand that has spoilt it.
So an error that is masked, or that a larger term swallows, is never met. Errors are measured
against the conditioning, so a step that merely makes a small number out of large ones is innocent.
"""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.audit import control, culprits, judging
from jax_ascend_ops._programs.audit.culprits import Elements
from jax_ascend_ops._programs.audit.tape import Replay, Tape, Value
from jax_ascend_ops._programs.ir import kinds, source_lines, tracing, widening
from jax_ascend_ops._programs.ir.composite import Target
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import is_float

_SHORT_LOOP = 32  # In a longer one, trails skip to where their errors were half as large.
_MOST_ITERATIONS = 64  # That are looked into, in one loop.
# The numbers of some trails, by the number of the input or result at which they stand.
Standing = Mapping[int, np.ndarray]


class Site(NamedTuple):
    """A step's result of this number, in one run. `outer` is the loop or call round it."""

    tape: Tape
    eqn: JaxprEqn
    number: int
    outer: "Site | None"

    @property
    def steps(self) -> list[JaxprEqn]:
        """The step, and those round it from the inside out."""
        return [self.eqn, *(self.outer.steps if self.outer else ())]

    @property
    def line(self) -> source_lines.Line:
        return source_lines.line_of(source_lines.users(e.source_info.traceback for e in self.steps))


def _joined(groups: Iterable[tuple[Any, np.ndarray]]) -> dict[Any, np.ndarray]:
    found: dict[Any, list[np.ndarray]] = collections.defaultdict(list)
    for key, trails in groups:
        found[key] += [trails] if trails.size else []
    return {key: np.concatenate(parts) for key, parts in found.items() if parts}


class Trails:
    """Each array has an entry for each trail.

    Attributes:
      place: The element at which it stands.
      peak: The largest error that it has met.
      gain: The most by which one step has magnified its error.
      site: The position in `sites` of the step to blame, or -1.
      spot: The element of that step's result.
      excused: Whether it has ended at a near tie, or at a NaN that the program was given.
    """

    def __init__(
        self, places: np.ndarray, unit: float, tolerance: float, conditioned: bool
    ) -> None:
        self.place, self.spot = places.copy(), places.copy()
        self.peak, self.gain = np.zeros((2, places.size))
        self.site, self.excused = np.full(places.size, -1), np.zeros(places.size, bool)
        self._broken = np.zeros(places.size, bool)
        self._conditioned = conditioned
        self.sites: list[Site] = []
        self._unit, self._tolerance, self._rng = unit, tolerance, np.random.default_rng(0)

    @np.errstate(all="ignore")
    def follow(self, tape: Tape, at_results: Standing, outer: Site | None = None) -> Standing:
        """Gives the trails that reach the program's inputs."""
        program = tape.program
        waiting: dict[Var, list[np.ndarray]] = collections.defaultdict(list)

        def arrive(atoms: Sequence[Atom], standing: Standing) -> None:
            for i, trails in standing.items():
                atom = atoms[i]
                if isinstance(atom, Var) and (atom in program.source or atom in inputs):
                    waiting[atom].append(trails)
                else:
                    self.end_at_source(tape[atom], trails)

        def gathered(atoms: Sequence[Var]) -> Standing:
            return _joined((i, each) for i, var in enumerate(atoms) for each in waiting[var])

        inputs = set(program.inputs)
        arrive(program.results, at_results)
        for eqn in reversed(program.eqns):
            if standing := gathered(eqn.outvars):
                arrive(eqn.invars, self._through(Site(tape, eqn, 0, outer), standing))
        return gathered(program.inputs)

    def end_at_source(self, value: Value, trails: np.ndarray) -> None:
        self.excused[trails] |= np.isnan(Elements.of(value, self.place[trails]).actual)

    def _through(self, site: Site, standing: Standing) -> Standing:
        tape, eqn = site.tape, site.eqn
        name, operands = eqn.primitive.name, range(len(eqn.invars))
        if name in ("scan", "while"):
            return self._through_loop(site, standing)
        if name == "cond":
            index = tape[eqn.invars[0]]
            if index.actual != index.shadows[0]:
                return self._all_at_zero(standing)
            body, places = eqn.params["branches"][int(index.actual)], list(operands[1:])
        elif name == "custom_linear_solve":
            body, places = control.solver(eqn)
        elif "composite" in eqn.params:
            body, places = _lowered(eqn), list(operands)
        else:
            steps = (self._step(site._replace(number=i), each) for i, each in standing.items())
            return _joined(item for each in steps for item in each.items())
        inner = Tape(
            tape.machine, control.body_of(eqn, body), control.at(places, tape.operands(eqn))
        )
        return {places[i]: each for i, each in self.follow(inner, standing, site).items()}

    def _all_at_zero(self, standing: Standing) -> Standing:
        trails = np.concatenate(list(standing.values()))
        self.place[trails] = 0
        return {0: trails}

    def _errors(self, value: Value, places: np.ndarray, broken: Any = False) -> np.ndarray:
        """No conditioning excuses a zero that has led to an infinity or a NaN."""
        x = Elements.of(value, places)
        if not widening.is_inexact(value.actual.dtype):
            return np.float64(x.miss > 0)
        return (
            np.where(broken & (x.actual == 0), x.error(), x.error(self._unit))
            if self._conditioned
            else x.error()
        )

    def _step(self, site: Site, trails: np.ndarray) -> Standing:
        tape, eqn, tolerance = site.tape, site.eqn, self._tolerance
        places, result = self.place[trails], eqn.outvars[site.number]
        choice = culprits.Search(tape, eqn, site.number, self._rng, tolerance)(places)
        actual = Elements.of(tape[result], places).actual
        broken = self._broken[trails] = ~np.isfinite(actual) | self._broken[trails] & (actual == 0)
        after, before = self._errors(tape[result], places, broken), np.zeros(places.size)
        tied = np.zeros(places.size, bool)
        for i in set(choice.operands.tolist()) - {culprits.NOBODY}:
            rows = choice.operands == i
            before[rows] = self._errors(tape[eqn.invars[i]], choice.places[rows], broken[rows])
            if is_float(eqn.invars[i]) and (kinds.has(eqn, Kind.DECISION) or not is_float(result)):
                x = Elements.of(tape[eqn.invars[i]], choice.places[rows])
                tied[rows] = (before[rows] < tolerance / 4) & (x.miss < judging.MARGIN * x.noise)
                after[rows] = np.where(before[rows] < tolerance / 4, after[rows], before[rows])
        gain = np.where(after > tolerance / 4, after / np.maximum(before, self._unit), 0)
        if (better := gain > self.gain[trails]).any():
            self.site[trails[better]], self.spot[trails[better]] = len(self.sites), places[better]
            self.gain[trails[better]] = gain[better]
            self.sites.append(site)
        self.peak[trails] = np.maximum(self.peak[trails], after)
        self.excused[trails] |= tied
        self.place[trails] = choice.places
        least = np.where(
            self.peak[trails] > tolerance / 2, tolerance / 8, min(self._unit, tolerance / 8)
        )
        # A sum that is right enough has swallowed whatever is wrong in its terms.
        swallowed = kinds.has(eqn, Kind.SUM | Kind.BILINEAR) & (after < tolerance / 16)
        going = np.where((before > least) & ~tied & ~swallowed, choice.operands, culprits.NOBODY)
        return {i: trails[going == i] for i in set(going.tolist()) - {culprits.NOBODY}}

    def _through_loop(self, site: Site, standing: Standing) -> Standing:
        replay = Replay(site.tape, site.eqn)
        loop, count, left = replay.loop, len(replay.loop.carried), []
        # The trails at the results of each iteration.
        waiting: dict[int, list[tuple[int, np.ndarray]]] = collections.defaultdict(list)

        def leave(at_inputs: Standing, operands: Sequence[int], time: int) -> None:
            """Trails go from a body's inputs to the loop's operands, or to an earlier iteration."""
            carried = {}
            for i, trails in at_inputs.items():
                if (place := operands[i]) in loop.carried:
                    carried[loop.carried.index(place)] = trails
                    continue
                if place in loop.scanned:
                    size = site.tape[site.eqn.invars[place]].actual.size // replay.count
                    self.place[trails] += replay.row(time) * size
                left.append((place, trails))
            time = self._earlier(replay, carried, time)
            waiting[time - 1] += carried.items()

        at_carry = {i: trails for i, trails in standing.items() if i < count}
        if (test := replay.last_test()) and (parted := _parted(test)).size:
            at_test = self._all_at_zero(at_carry)
            self.place[at_test[0]] = parted[0]
            leave(self.follow(test, at_test, site), [*loop.tested, *loop.carried], replay.count)
        else:
            leave(at_carry, loop.carried, replay.count)
        for i in standing.keys() - at_carry.keys():
            size = site.tape[site.eqn.outvars[i]].actual.size // replay.count
            rows, self.place[standing[i]] = np.divmod(self.place[standing[i]], size)
            for row in np.unique(rows)[:: len(set(rows)) * 2 // _MOST_ITERATIONS + 1]:
                waiting[replay.row(int(row))].append((i, standing[i][rows == row]))
        for _ in range(max(_MOST_ITERATIONS, min(replay.count, _SHORT_LOOP))):
            if (time := max((t for t, each in waiting.items() if each), default=-1)) < 0:
                break
            at_inputs = self.follow(replay.tape(time), _joined(waiting.pop(time)), site)
            leave(at_inputs, [*loop.fixed, *loop.carried, *loop.scanned], time)
        return _joined([*left, *((loop.carried[i], trails) for i, trails in waiting[-1])])

    def _earlier(self, replay: Replay, carried: Standing, time: int) -> int:
        """A time at which these elements of the carry first had half of their present error."""

        def error(time: int) -> float:
            state = replay.state(time)
            return max(self._errors(state[i], self.place[t]).max() for i, t in carried.items())

        if not carried or replay.count <= _SHORT_LOOP:
            return time
        low, half = -1, error(time) / 2
        while time - low > 1:
            middle = (low + time) // 2
            low, time = (low, middle) if error(middle) > half else (middle, time)
        return time


def _parted(test: Tape) -> np.ndarray:
    going = test[test.program.results[0]]
    return np.flatnonzero(np.asarray(going.actual) != going.shadows[0])


def _lowered(eqn: JaxprEqn) -> Any:
    """A composite's body, or under `wide=True`, the float64 steps that stand for it."""
    if not eqn.params["composite"].needs_x64:
        return eqn.params["jaxpr"]
    body, target = eqn.params["jaxpr"], Target((), False)
    return tracing.jaxpr_of(
        lambda *xs: eqn.params["composite"].lower(body, xs, target), body.in_avals
    )
