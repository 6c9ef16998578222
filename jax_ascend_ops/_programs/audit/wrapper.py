"""`audit`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.audit import examination, examples, inventory, report
from jax_ascend_ops._programs.audit.examination import Cause, Examination, Result
from jax_ascend_ops._programs.audit.report import Audit, Finding, ResultError
from jax_ascend_ops._programs.calling import arguments
from jax_ascend_ops._programs.ir import kinds, source_lines, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import is_differentiated
from jax_ascend_ops._programs.stabilize import wrapper as stabilize
from jax_ascend_ops._programs.substitute.policy import Policy


def audit(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Audit:
    """Where `fn(*args, **kwargs)` loses accuracy, and whether `stabilize` would cure that.

    The program runs on these arguments beside a float64 shadow, whether or not x64 is on. A step
    is reported if it spoils a result by more than the coarsest type on its way, and the rounding
    of its inputs, can explain. Print the result, read its `findings`, or call `assert_sound()`.

    Arguments are treated as by `substitute`, but no state is changed and nothing is printed. To
    audit a gradient, pass `jax.grad(f)`.
    """
    arguments.check_callable("audit", fn)
    closed, arrays = arguments.with_values("audit", fn, args, kwargs)
    effects = walking.with_effects(closed.eqns)
    if eqn := next((e for e in effects if not e.primitive.name.startswith("debug_")), None):
        raise ValueError(
            f"audit runs a function several times, which would repeat its `{eqn.primitive}`; "
            "audit the part of it that has no effect on the outside"
        )
    types = inventory.coarsest_types(closed)
    groups = {
        each: [i for i, other in enumerate(types) if other is each]
        for each in types
        if each is not None
    }
    parts = [_audit_of(closed, arrays, positions) for positions in groups.values()]
    merged: dict[Any, Finding] = {}
    for finding in sorted((f for part in parts for f in part.findings), key=lambda f: -f.error):
        first = merged.setdefault(finding[:3], finding)
        merged[finding[:3]] = first if finding.cured else first._replace(cured=False)
    results = sorted(
        (r for part in parts for r in part.results), key=lambda r: int(r.name.split(":")[0])
    )
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return Audit(list(merged.values()), results, list(notes))


def _audit_of(closed: Any, arrays: Sequence[Array], positions: Sequence[int]) -> Audit:
    """The audit of the results at these positions."""

    def selected(run: Callable[..., Sequence[Array]]) -> Any:
        return jax.make_jaxpr(lambda *xs: list(map(run(*xs).__getitem__, positions)))(*arrays)

    written = selected(lambda *xs: jaxprs.evaluate(closed, xs))
    stable = selected(stabilize.job(Policy(stabilizes=True))(closed))
    names = [f"{i}: {closed.out_avals[i].str_short()}" for i in positions]
    with examination.settings():
        return _Auditor(written, stable, arrays, names).audit()


def _line(eqn: JaxprEqn) -> source_lines.Line:
    return source_lines.line_of(eqn.source_info.traceback)


class _Auditor:
    def __init__(self, closed: Any, stable: Any, arrays: Sequence[Array], names: list[str]) -> None:
        self._written = Examination(closed, arrays)
        self._stable, self._arrays = stable, arrays
        self._tolerance = self._written.inventory.tolerance
        self._names = names
        self._after, self._lost = self._stable_errors()

    def _stable_errors(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The errors under `stabilize`, and the elements that it shows the shadow to have lost."""
        results = self._written.results

        def compared(y: Array, actual: Array, shadow: Array) -> tuple[Array, Array]:
            error = examination.error_of(y, shadow, self._tolerance)
            void = ((shadow == 0) | jnp.isinf(shadow)) & (actual == shadow.astype(actual.dtype))
            lost = void & jnp.isfinite(y) & ((error > self._tolerance) | jnp.isinf(shadow))
            return jnp.where(lost, 0, error), lost

        found = examination.plain_results(self._stable, self._arrays)
        pairs = [
            jax.jit(compared)(y, r.actual, r.shadow) for y, r in zip(found, results, strict=True)
        ]
        return [np.asarray(error) for error, _ in pairs], [
            np.flatnonzero(lost) for _, lost in pairs
        ]

    @functools.cached_property
    def _remaining(self) -> set[source_lines.Line]:
        """The lines that are still at fault under `stabilize`."""
        return {_line(cause.step) for cause in Examination(self._stable, self._arrays).causes()}

    def audit(self) -> Audit:
        """The report, in which several findings may have the same line and kind.

        The first of such findings explains most.
        """
        results = self._written.results
        for result, lost in zip(results, self._lost, strict=True):
            if (more := np.union1d(lost, np.flatnonzero(np.isinf(result.shadow)))).size:
                result.suspect(np.union1d(result.places, more))
        causes = [cause for cause in map(self._judged, self._written.causes()) if cause]
        causes.sort(key=lambda cause: not kinds.has(cause.step, Kind.ADDITION))
        errors = [self._result_error(i, causes) for i in range(len(results))]
        return Audit(list(map(self._finding, causes)), errors, list(self._notes()))

    def _is_unjudged(self, index: int, places: np.ndarray) -> np.ndarray:
        """Where a result is infinite in the program, in its shadow, and under `stabilize`."""
        found = self._written.results[index].error[places] == 0
        return found & ~np.isin(places, self._lost[index]) if found.any() else found

    def _judged(self, cause: Cause) -> Cause | None:
        """The cause without the elements that `_is_unjudged` finds, or None if none is left.

        An infinity there may be the right answer, unless an underflow has led to it.
        """
        if cause.kind == examples.UNDERFLOW:
            return cause
        spoilt = [each[~self._is_unjudged(i, each)] for i, each in enumerate(cause.spoilt)]
        return cause._replace(spoilt=spoilt) if any(each.size for each in spoilt) else None

    def _before(self, index: int, places: np.ndarray) -> float:
        """The largest error of these spoilt elements, in the program as written.

        Where the shadow is no better than the program, the error counts as 1 for a result of zero,
        and otherwise as infinite.
        """
        result = self._written.results[index]
        errors = result.error[places]
        total = np.where(result.actual[places[errors == 0]] == 0, 1, np.inf)
        return float(max(errors.max(initial=0), total.max(initial=0)))

    def _finding(self, cause: Cause) -> Finding:
        step, kind, record, spoilt = cause
        left = (
            after[places].max(initial=0) for after, places in zip(self._after, spoilt, strict=True)
        )
        cured = max(left) <= self._tolerance or _line(step) not in self._remaining
        cured = cured and not any(self._is_unjudged(*each).any() for each in enumerate(spoilt))
        differentiated = is_differentiated(step)
        return Finding(
            *_line(step),
            kind,
            error=max(self._before(i, places) for i, places in enumerate(spoilt)),
            example=tuple(map(float, record.inputs[: int(record.count)])),
            cured=bool(cured),
            detail=f"{kinds.function_name(step)} gives {record.actual:.7g}, "
            f"and {record.shadow:.7g} in float64.",
            advice=report.advice(kind, bool(cured), differentiated),
        )

    def _result_error(self, index: int, causes: Sequence[Cause]) -> ResultError:
        result = self._written.results[index]
        judged = np.ones(result.error.size, bool)
        judged[result.places[~result.certain]] = False
        for cause in causes:
            judged[cause.spoilt[index]] = True
        before, after = (e.max(initial=0, where=judged) for e in (result.error, self._after[index]))
        spoilt = np.concatenate([self._lost[index], *(cause.spoilt[index] for cause in causes)])
        before = max(before, self._before(index, spoilt))
        after = np.inf if self._is_unjudged(index, spoilt).any() else after
        return ResultError(self._names[index], float(before), float(after))

    def _notes(self) -> Iterator[str]:
        program = self._written.inventory
        hidden = (f"`{kinds.title(e)}` at {_line(e)}" for e in program.unshadowed)
        if places := ", ".join(dict.fromkeys(hidden)):
            yield f"The shadow cannot follow {places}. Errors before or inside are not seen there."
        if program.coarsest == np.float64 and program.steps:
            yield "The program is in float64, which is too short to judge its own rounding."
        for name, result, lost in zip(self._names, self._written.results, self._lost, strict=True):
            if count := _unjudged(result) + np.count_nonzero(result.shadow[lost] == 0):
                yield (
                    f"float64 is too short to judge {count} of the elements of result {name}. "
                    "There its value is not finite, or cannot be told from 0."
                )


def _unjudged(result: Result) -> int:
    return int(np.count_nonzero(result.vanishing) + np.count_nonzero(~np.isfinite(result.shadow)))
