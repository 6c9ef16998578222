"""`audit`."""

import collections
import functools
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jax_ascend_ops._programs.audit import causes, control, diagnosis, report
from jax_ascend_ops._programs.audit.causes import Cause, Suspects
from jax_ascend_ops._programs.audit.examination import Examination
from jax_ascend_ops._programs.audit.report import Audit, Finding, ResultError
from jax_ascend_ops._programs.calling import arguments
from jax_ascend_ops._programs.ir import composite, kinds, tracing, walking
from jax_ascend_ops._programs.ir.program import is_differentiated, is_float
from jax_ascend_ops._programs.stabilize import wrapper as stabilize

_PROGRESS_AFTER = 1.0  # Seconds.
_WRAP = "Wrap the function in ops.stabilize{}."
_WRAP_THE_LOSS = "Wrap the loss, as in jax.grad(ops.stabilize(loss{}))."
_TRY_THE_LOSS = (
    "A gradient has more cures from outside, so audit jax.grad(ops.stabilize(loss)) too."
)


def audit(
    fn: Callable[..., Any], /, *args: Any, tolerance: float | None = None, **kwargs: Any
) -> Audit:
    """Whether each result of `fn(*args, **kwargs)` is right, and if not, where it goes wrong.

    The results are compared with those of `stabilize(fn, wide=True)`, whether or not x64 is on.
    One is wrong if it is further off than the tolerance, and than the rounding of the inputs can
    explain. Print the report, read its `findings`, or call `assert_sound()`.

    Arguments are treated as by `substitute`, but no state is changed and nothing is printed. To
    audit a gradient, pass `jax.grad(f)`.

    Args:
      fn: A function that JAX can trace.
      *args: Its arguments.
      tolerance: The relative error that is too much. By default it suits the coarsest type on the
        way to each result: 2^-15 for float32, 2^-5 for float16 and 2^-3 for bfloat16.
      **kwargs: Its keyword arguments.
    """
    import tqdm  # Few calls need it.

    arguments.check_callable("audit", fn)
    is_number = isinstance(tolerance, numbers.Real) and not isinstance(tolerance, bool)
    if tolerance is not None and not (is_number and 0 < tolerance < 1):
        raise ValueError(
            f"tolerance must be a relative error above 0 and below 1, not {tolerance!r}; to pass "
            "your function a keyword of that name, bind it with functools.partial"
        )
    closed, arrays = arguments.with_values("audit", fn, args, kwargs)
    effects = list(walking.with_effects(closed.eqns))
    if eqn := next((e for e in effects if not e.primitive.name.startswith("debug_")), None):
        raise ValueError(
            f"audit runs a function several times, which would repeat its `{eqn.primitive}`; "
            "audit the part of it that has no effect on the outside"
        )
    if any(isinstance(x.aval, jax.ref.AbstractRef) for x in _atoms(closed)):
        raise ValueError("audit cannot follow a jax.Ref; pass its value, and return the new one")
    if effects:
        closed = tracing.jaxpr_of(composite.silent(closed), closed.in_avals)
    style = {"bar_format": "audit: {desc} [{elapsed}, {n} steps]", "delay": _PROGRESS_AFTER}
    with tqdm.tqdm(disable=None, leave=False, **style) as bar:

        def advance(stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update()

        return _Auditor(closed, arrays, tolerance and float(tolerance), advance).audit()


def _atoms(closed: Any) -> Iterator[Any]:
    return (x for eqn, *_ in walking.walk(closed.eqns, _is_jaxs) for x in eqn.invars)


def _is_jaxs(eqn: Any) -> bool:
    return not kinds.has(eqn, kinds.Kind.FOREIGN)


class _Auditor:
    def __init__(
        self, closed: Any, arrays: Sequence[Any], tolerance: Any, advance: Callable[[str], Any]
    ) -> None:
        self._closed, self._arrays, self._advance = closed, arrays, advance
        self._run = run = Examination(closed, arrays, tolerance, advance)
        self._signs: list[Cause] = []
        self._unjudged = [
            judge.is_unjudged(y) | (distrusted.any() and distrusted & ~judge.is_wrong(miss))
            for judge, y, miss, distrusted in zip(
                run.judges, run.actual, run.misses, run.distrusted, strict=True
            )
        ]

    def audit(self) -> Audit:
        found = self._causes()
        self._signs = [cause for cause in found if cause.diagnosis.kind == diagnosis.SIGN]
        found = [cause for cause in found if cause.diagnosis.kind != diagnosis.SIGN]
        merged = collections.defaultdict(list)
        for cause in sorted(found, key=lambda cause: -cause.trails):
            merged[cause.line].append(cause)
        ranked = sorted(merged.values(), key=self._rank)
        findings = list(map(self._finding, ranked))
        results = [
            self._result(i, found) for i in range(len(self._run.actual)) if self._is_shown(i)
        ]
        unjudged = any(each.verdict == report.NOT_JUDGED for each in results)
        return Audit(findings, results, list(self._notes()) if unjudged or findings else [])

    def _is_shown(self, index: int) -> bool:
        program = control.flat(self._closed)
        atom = program.results[index]
        return is_float(atom) or any(map(is_float, program.upstream([atom], lambda _: True)))

    def _suspects(self, index: int) -> Suspects:
        """A large phase may be at fault where the jitter excuses it, and so may an infinity."""
        run = self._run
        judge, miss, actual = run.judges[index], run.misses[index], run.actual[index]
        judged = ~self._unjudged[index]
        suspect, sure = judge.is_wrong(miss) & judged, judged
        if judge.origin.periodic:
            suspect |= judge.is_off_by_row(miss) & judged
        if judge.is_float:
            suspect |= ~np.isfinite(actual).reshape(judge.shape) & ~judged
        places = np.flatnonzero(suspect)
        if places.size:
            # NaNs that float64 shares come last, so that given ones cannot crowd out the rest.
            errors = np.where(np.isnan(judge.exact.flat[places]), 0, self._errors(index, places))
            places = places[np.argsort(-errors, kind="stable")]
            sure = judge.is_sure(miss) & judged
        return Suspects(judge, actual, places, sure.ravel()[places])

    def _errors(self, index: int, places: Any) -> np.ndarray:
        judge, actual = self._run.judges[index], self._run.actual[index]
        errors = judge.errors(self._run.misses[index], places)
        return np.where((errors == 0) & ~np.isfinite(actual.flat[places]), np.inf, errors)

    def _causes(self) -> list[Cause]:
        groups: dict[Any, dict[int, Suspects]] = collections.defaultdict(dict)
        for index in range(len(self._run.judges)):
            if (each := self._suspects(index)).places.size:
                groups[each.judge.unit][index] = each
        if groups:
            self._run.start_stabilized()
        program = control.flat(self._closed)
        advance = functools.partial(self._advance, "tracing the faults")
        found = (causes.find(program, self._arrays, each, advance) for each in groups.values())
        return [cause for each in found for cause in each]

    def _error(self, same_line: Sequence[Cause]) -> float:
        spoilt = (item for cause in same_line for item in cause.spoilt.items())
        return max(float(self._errors(*item).max()) for item in spoilt)

    def _rank(self, same_line: Sequence[Cause]) -> Any:
        """An error of 1 has left no right digit, and a larger one says no more."""
        error = min(self._error(same_line), 1)
        is_nan = any(cause.diagnosis.kind == diagnosis.NAN for cause in same_line)
        return not is_nan, -error, -sum(cause.trails for cause in same_line)

    def _remedy(self, same_line: Sequence[Cause]) -> str | None:
        run, stable, wide = self._run, True, True
        for index in {i for cause in same_line for i in cause.spoilt}:
            places = [place for cause in same_line for place in cause.spoilt.get(index, ())]
            judge, after = run.judges[index], run.stable_misses[index]
            if (judge.is_doubted().flat[places] | np.isnan(judge.exact.flat[places])).any():
                return None
            # Where the jitter would excuse even the fault, only a smaller error shows a cure.
            left = judge.is_plainly_off(after).flat[places]
            left &= 4 * after.flat[places] > run.misses[index].flat[places]
            stable &= not (left | judge.is_wrong(after).flat[places]).any()
            wide &= not run.distrusted[index].flat[places].any()
        return report.STABILIZE if stable else report.WIDE if wide else None

    def _finding(self, same_line: Sequence[Cause]) -> Finding:
        cause, remedy = same_line[0], self._remedy(same_line)
        kind, example, detail, by_hand, is_specific = cause.diagnosis
        steps = cause.steps
        wrapped = any(stabilize.SCOPE in str(eqn.source_info.name_stack) for eqn in steps)
        wrapped |= any(kinds.title(eqn) == "ascend_wide" for eqn in steps)
        in_gradient = any(map(is_differentiated, steps))
        option = ", wide=True" * (remedy == report.WIDE)
        if remedy and wrapped:
            advice = ["Pass wide=True to ops.stabilize." if option else _WRAP.format(" as a whole")]
        elif remedy and in_gradient:
            advice = [_WRAP_THE_LOSS.format(option)]
        else:
            advice = [_WRAP.format(option and ", with wide=True")] * bool(remedy)
        if remedy != report.STABILIZE:
            advice.append(f"To mend it by hand: {by_hand}" if remedy else by_hand)
            advice += [_TRY_THE_LOSS] * (in_gradient and not wrapped and not is_specific)
        where, cured = cause.line, remedy == report.STABILIZE
        error = self._error(same_line)
        return Finding(*where, kind, error, example, cured, detail, " ".join(advice), remedy)

    def _result(self, index: int, found: Sequence[Cause]) -> ResultError:
        run, unjudged = self._run, self._unjudged[index]
        judge, miss = run.judges[index], run.misses[index]
        spoilt = np.zeros(miss.shape, bool)
        spoilt.flat[[place for cause in found for place in cause.spoilt.get(index, ())]] = True
        before = judge.error(miss, spoilt, ~unjudged)
        if spoilt.any():
            verdict = report.WRONG
            before = max(before, float(self._errors(index, np.flatnonzero(spoilt)).max()))
        elif unjudged.any() or any(index in cause.spoilt for cause in self._signs):
            verdict = report.NOT_JUDGED
        else:
            off = judge.is_plainly_off(miss)
            verdict = report.EXCUSED if (off & (miss < math.inf)).any() else report.SOUND

        def after() -> float:
            stable = run.stable_misses[index]
            wrong = spoilt & (judge.is_plainly_off(stable) | judge.is_wrong(stable))
            wrong |= judge.is_sure(stable) & ~unjudged
            wrong &= (stable < math.inf) | (miss < math.inf) | spoilt
            lost = spoilt & unjudged
            return math.inf if lost.any() else judge.error(stable, wrong, ~unjudged)

        name = f"{index}: {self._closed.out_avals[index].str_short()}"
        return ResultError(name, before, after() if found else functools.cache(after), verdict)

    def _notes(self) -> Iterator[str]:
        run = self._run
        for line in dict.fromkeys(cause.line for cause in self._signs):
            yield f"The factorisation at {line} gives vectors of other signs in float64."
        steps = (f"`{kinds.title(e)}` at {diagnosis.line_of(e)}" for e in run.reference.foreign)
        if any(each.any() for each in run.distrusted):
            yield f"There is no float64 form of {', '.join(dict.fromkeys(steps))}."
        for index, unjudged in enumerate(self._unjudged):
            if count := np.count_nonzero(unjudged & ~run.distrusted[index]):
                yield (
                    f"float64 is too short to judge {count} of the elements of result {index}. "
                    "Its own rounding, or its range, decides their values."
                )
