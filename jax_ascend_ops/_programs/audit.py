"""`audit`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs import graph, source_lines, substitution
from jax_ascend_ops._programs.auditing import blame, examination, examples, report
from jax_ascend_ops._programs.auditing.examination import Cause, Examination, Result
from jax_ascend_ops._programs.auditing.report import Audit, Finding, ResultError
from jax_ascend_ops._programs.calling import tracing
from jax_ascend_ops._programs.policy import Policy


def audit(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Audit:
    """Where `fn(*args, **kwargs)` loses accuracy, and whether `stabilize` would cure that.

    The program runs on these arguments beside a float64 shadow, whether or not x64 is on. A step
    is reported if it spoils a result by more than the program's coarsest type, and the rounding
    of its inputs, can explain. Print the result, read its `findings`, or call `assert_sound()`.

    Arguments are treated as by `substitute`, but no state is changed and nothing is printed. To
    audit a gradient, pass `jax.grad(f)`.
    """
    tracing.check_callable("audit", fn)
    closed, arrays = tracing.with_values("audit", fn, args, kwargs)
    if eqn := graph.first_with_effect(closed.jaxpr, ignored="debug_"):
        raise ValueError(
            f"audit runs a function several times, which would repeat its `{eqn.primitive}`; "
            "audit the part of it that has no effect on the outside"
        )
    stable = jax.make_jaxpr(substitution.rewritten(closed, Policy(stabilizes=True)))(*arrays)
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
    ):
        return _Auditor(closed, stable, arrays).audit()


def _line(eqn: JaxprEqn) -> tuple[str | None, int | None]:
    return source_lines.line_of(eqn.source_info.traceback) or (None, None)


class _Auditor:
    def __init__(self, closed: Any, stable: Any, arrays: Sequence[Array]) -> None:
        self._written = Examination(closed, arrays)
        self._stable, self._arrays = stable, arrays
        self._tolerance = self._written.outline.tolerance
        positions = examination.float_results(closed)
        self._names = [f"{i}: {closed.out_avals[i].str_short()}" for i in positions]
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
    def _remaining(self) -> set[tuple[str | None, int | None]]:
        """The lines that are still at fault under `stabilize`."""
        return {_line(cause.step) for cause in Examination(self._stable, self._arrays).causes()}

    def audit(self) -> Audit:
        results = self._written.results
        for result, lost in zip(results, self._lost, strict=True):
            if lost.size:
                result.suspect(np.union1d(result.places, lost))
        causes = self._written.causes()
        merged: dict[Any, Finding] = {}
        # Among equals on one line, a subtraction explains more than the function after it.
        causes.sort(key=lambda cause: cause.step.primitive.name not in blame.SUMS)
        for finding in sorted(map(self._finding, causes), key=lambda finding: -finding.error):
            first = merged.setdefault(finding[:3], finding)
            merged[finding[:3]] = first if finding.cured else first._replace(cured=False)
        errors = [self._result_error(i, causes) for i in range(len(results))]
        return Audit(list(merged.values()), errors, list(self._notes()))

    def _before(self, index: int, places: np.ndarray) -> float:
        """The largest error. That of an element which the shadow has lost too is total."""
        result = self._written.results[index]
        lost = np.intersect1d(places, self._lost[index]) if self._lost[index].size else places[:0]
        total = np.where(result.actual[lost] == 0, 1, np.inf).max(initial=0)
        return float(max(result.error[places].max(initial=0), total))

    def _finding(self, cause: Cause) -> Finding:
        step, kind, record, spoilt = cause
        left = (
            after[places].max(initial=0) for after, places in zip(self._after, spoilt, strict=True)
        )
        cured = max(left) <= self._tolerance or _line(step) not in self._remaining
        differentiated = "jvp(" in str(step.source_info.name_stack)
        return Finding(
            *_line(step),
            kind,
            error=max(self._before(i, places) for i, places in enumerate(spoilt)),
            example=tuple(map(float, record.inputs[: int(record.count)])),
            cured=bool(cured),
            detail=f"{examples.function_name(step)} gives {record.actual:.7g}, "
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
        before = max(before, self._before(index, self._lost[index]))
        return ResultError(self._names[index], float(before), float(after))

    def _notes(self) -> Iterator[str]:
        outline = self._written.outline
        hidden = (f"`{graph.title(e)}` at {report.place(*_line(e))}" for e in outline.unshadowed)
        if places := ", ".join(dict.fromkeys(hidden)):
            yield f"The shadow cannot follow {places}. Errors before or inside are not seen there."
        if outline.coarsest == np.float64 and outline.steps:
            yield "The program is in float64, which is too short to judge its own rounding."
        for name, result, lost in zip(self._names, self._written.results, self._lost, strict=True):
            if count := _unjudged(result) + np.count_nonzero(result.shadow[lost] == 0):
                yield (
                    f"float64 is too short to judge {count} of the elements of result {name}. "
                    "There its value is not finite, or cannot be told from 0."
                )


def _unjudged(result: Result) -> int:
    return int(np.count_nonzero(result.vanishing) + np.count_nonzero(~np.isfinite(result.shadow)))
