"""Chooses the wrong elements to follow back, and sums up where their trails end."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.audit import diagnosis, shadow
from jax_ascend_ops._programs.audit.blame import Site, Trails
from jax_ascend_ops._programs.audit.culprits import Elements
from jax_ascend_ops._programs.audit.diagnosis import Diagnosis
from jax_ascend_ops._programs.audit.judging import Judge
from jax_ascend_ops._programs.audit.tape import Machine, Tape
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, shape_of
from jax_ascend_ops._programs.ir.source_lines import Line

_TRAILS, _FEWEST = 512, 16  # In all, and for one result.
# A line with a smaller share of the trails is passed over, unless it magnifies an error so much.
_STRAY, _SHARP = 0.15, 64


class Suspects(NamedTuple):
    """Some elements of one result.

    Attributes:
      places: Where they are, with the worst first.
      sure: For each, whether it stays wrong even if no step is found to be at fault.
    """

    judge: Judge
    actual: np.ndarray
    places: np.ndarray
    sure: np.ndarray


class Cause(NamedTuple):
    """A step and those round it, its number of trails, and by result what it has spoilt."""

    line: Line
    steps: list[JaxprEqn]
    diagnosis: Diagnosis
    trails: int
    spoilt: dict[int, list[int]]


def find(
    program: Program,
    arrays: Sequence[Any],
    suspects: Mapping[int, Suspects],
    advance: Callable[[], Any],
    doubts: bool = False,
) -> list[Cause]:
    """All these results must have the same coarsest type.

    A result for which nothing is found gets a second search, with `doubts` about float64.
    """
    judge, count = next(iter(suspects.values())).judge, max(_TRAILS // len(suspects), _FEWEST)
    chosen = {i: _sample(each.places.size, count) for i, each in suspects.items()}
    results = np.repeat(list(suspects), count)
    starts = np.concatenate([suspects[i].places[rows] for i, rows in chosen.items()])
    sure = np.concatenate([suspects[i].sure[rows] for i, rows in chosen.items()])
    part = Program(
        program.inputs, program.eqns, [program.results[i] for i in suspects], program.consts
    )
    with shadow.settings(), np.errstate(all="ignore"):
        machine = Machine(judge.unit, doubts, advance)
        inputs = list(map(machine.input, arrays))
        tape, trails = (
            Tape(machine, part.pruned(), inputs),
            Trails(starts, judge.unit, judge.tolerance, not doubts),
        )
        standing = dict(enumerate(np.arange(starts.size).reshape(-1, count)))
        for i, arrived in trails.follow(tape, standing).items():
            trails.end_at_source(inputs[i], arrived)
        found = (trails.site >= 0) & (trails.peak > judge.tolerance / 2) & ~trails.excused
        causes = _tallied(trails, np.flatnonzero(found), results, starts, judge.tolerance)
        again = {}
        for position, (i, each) in enumerate(suspects.items()):
            own = results == i
            lost = own & ~trails.excused & (not found[own].any())
            if not doubts and (lost & (sure | ~np.isfinite(each.actual).all())).any():
                again[i] = each
            elif (lost & sure).any():
                causes += _unexplained(tape, position, each.actual, i, starts[lost & sure])
    del tape, trails, inputs
    return causes + (find(program, arrays, again, advance, True) if again else [])


def _sample(size: int, count: int) -> np.ndarray:
    """The worst few, and others at even intervals. If there are too few, each comes many times."""
    if size <= count:
        return np.resize(np.arange(size), count)
    worst = count // 8
    return np.r_[:worst, np.linspace(worst, size - 1, count - worst).astype(int)]


def _tallied(
    trails: Trails, found: np.ndarray, results: np.ndarray, starts: np.ndarray, tolerance: float
) -> list[Cause]:
    by_step = collections.defaultdict(list)
    for trail in found:
        by_step[trails.sites[trails.site[trail]].eqn].append(trail)
    lines = {eqn: trails.sites[trails.site[each[0]]].line for eqn, each in by_step.items()}
    by_line: dict[Any, list[int]] = collections.defaultdict(list)
    for eqn, each in by_step.items():
        by_line[lines[eqn]] += each
    given = collections.Counter(results.tolist())
    causes = []
    for eqn, each in by_step.items():
        line = by_line[lines[eqn]]
        counts = collections.Counter(results[line].tolist())
        many = len(line) >= _STRAY * found.size or any(n > given[i] / 2 for i, n in counts.items())
        sharp = trails.gain[each].max() > _SHARP and trails.peak[each].max() > 2 * tolerance
        if not (many or sharp or line is max(by_line.values(), key=len)):
            continue
        worst = max(each, key=lambda trail: (trails.gain[trail], -trail))
        site, spoilt = trails.sites[trails.site[worst]], collections.defaultdict(list)
        for trail in each:
            spoilt[int(results[trail])].append(int(starts[trail]))
        described = diagnosis.of(site, int(trails.spot[worst]), tolerance)
        causes.append(Cause(site.line, site.steps, described, len(each), spoilt))
    return causes


def _unexplained(
    tape: Tape, position: int, actual: np.ndarray, index: int, places: np.ndarray
) -> list[Cause]:
    """No step rounds badly. Either XLA has changed the program, or float64 is just as wrong."""
    atom, program = tape.program.results[position], tape.program
    steps = [eqn for eqn in program.upstream([atom], lambda _: True).values() if eqn]
    stepwise = Elements.of(tape[atom], places[:1]).actual[0]
    value = actual.flat[places[0]].astype(stepwise.dtype)
    if np.isclose(value, stepwise, rtol=2.0**-10, atol=0, equal_nan=True):
        steps.sort(key=lambda eqn: not kinds.has(eqn, Kind.FUNCTION))
        detail = f"The result is {value:.7g}. As it is written, it is wrong in float64 too."
        described = Diagnosis(diagnosis.FUNCTION, (), detail, "Use another formula here.")
    else:
        detail = f"The result is {value:.7g} under jit, and {stepwise:.7g} one step at a time."
        advice = "XLA has fused or reordered these steps. Write them so that either order is right."
        # A difference that is exact by luck when it is run alone may not be so under jit.
        cancelling = [e for e in steps if _cancels(tape, e, actual.shape, places[:1])][:1]
        steps, kind = (
            cancelling or steps,
            diagnosis.CANCELLATION if cancelling else diagnosis.ROUNDING,
        )
        described = Diagnosis(kind, (), detail, diagnosis.ADVICE[kind] if cancelling else advice)
    sites = (Site(tape, eqn, 0, None) for eqn in steps[:1])
    return [Cause(s.line, s.steps, described, 1, {index: places.tolist()}) for s in sites]


def _cancels(tape: Tape, eqn: JaxprEqn, shape: tuple[int, ...], place: np.ndarray) -> bool:
    """Whether it is an addition of this shape, whose terms nearly cancel at this element."""
    if not kinds.has(eqn, Kind.ADDITION) or shape_of(eqn.outvars[0]) != shape:
        return False
    atoms = eqn.outvars[0], eqn.invars[0]
    total, term = (abs(np.broadcast_to(tape[x].shadows[0], shape).flat[place]) for x in atoms)
    return bool(total < 2.0**-10 * term)
