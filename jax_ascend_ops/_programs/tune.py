"""`tune`, and its report."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any

from jax_ascend_ops._core import modes
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._programs import graph, policy, report
from jax_ascend_ops._programs.calling import tracing
from jax_ascend_ops._programs.tuning import search
from jax_ascend_ops._programs.tuning.subject import Subject

_PROGRESS_AFTER = 3  # Seconds.


@dataclasses.dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` chose. Printed, it is a short page.

    Attributes:
      code: The expression that makes the same choice with no search. A function that has no
        name of its own is `fn` there.
      gain: How many times faster than the plain program it was, on the given arguments.
      calls: As from `substitutions`: which calls have our bounds, and which stay JAX's.
      trials: The code of each candidate, with its gain during the search, or why it was rejected.
    """

    code: str
    gain: float
    calls: report.Substitutions
    trials: dict[str, float | str]

    def __repr__(self) -> str:
        gain = f"{self.gain:.2f} times faster than the plain program."
        calls = str(self.calls).replace(f"left: {policy.NOT_NAMED}", "stays JAX's")
        outcomes = {
            code: f"rejected, as {found}:" if isinstance(found, str) else f"{found:5.2f}"
            for code, found in self.trials.items()
        }
        return "\n".join(
            [
                gain if self.gain > 1 else "The plain program is as fast as any that was tried.",
                f"To make this choice with no search:\n    {self.code}",
                f"\nWhat is replaced has our bounds:\n{calls}",
                "\nTried:",
                *(f"    {outcome}  {code}" for code, outcome in outcomes.items()),
            ]
        )


def _name_in_code(fn: Callable[..., Any]) -> str:
    """The name by which the report's code calls `fn`.

    A transformation such as `jax.grad` copies a function's name, which then refers to a different
    function. Such a result is called "fn".
    """
    own = inspect.isfunction(fn) and not hasattr(fn, "__wrapped__")
    return fn.__name__ if own and fn.__name__.isidentifier() else "fn"


def tune(
    fn: Callable[..., Any],
    /,
    *args: Any,
    mode: Mode = DEFAULT_MODE,
    budget: float = 60.0,
    allow_effects: bool = False,
    **kwargs: Any,
) -> Any:
    """The fastest way to compile `fn`, found by timing `fn(*args, **kwargs)` on this machine.

    The result is used like `jax.jit(fn)`. The plain program is always a candidate, and wins a tie.
    The others have some of our operators and formulas in it, or wider vectors, and must give the
    plain program's result to within rounding. Nothing is cached: print the result's `report`,
    which has the line of code that makes the same choice with no search.

    Args:
      fn: A function that JAX can trace. If it has a keyword of one of the names below, bind that
        with `functools.partial`.
      *args: Arguments like those that it will get.
      mode: The mode of the operators that may be put in.
      budget: The number of seconds after which the search starts no further candidate.
      allow_effects: Lets a function that prints, calls back, or uses a `jax.Ref` run many times.
      **kwargs: Its keyword arguments.
    """
    import tqdm  # Only a search needs it.

    tracing.check_callable("tune", fn)
    modes.check_mode(mode)
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real) or not budget >= 0:
        raise ValueError(
            f"budget must be a number of seconds, from 0 to {math.inf}, not {budget!r}"
        )
    subject = Subject(fn, args, kwargs)
    if not allow_effects and (eqn := graph.first_with_effect(subject.closed.jaxpr)):
        raise ValueError(
            f"tune runs a function hundreds of times, which would repeat its `{eqn.primitive}`; "
            "pass allow_effects=True if that does no harm, or tune the part that has no effect"
        )
    options = {"total": search.MOST_CANDIDATES - 1, "delay": _PROGRESS_AFTER, "leave": False}
    with tqdm.tqdm(desc="tuning", unit="candidate", disable=None, **options) as bar:
        running = search.Search(subject, mode, budget, bar.update)
        try:
            choice, function, gain = running.winner()
        finally:
            subject.restore()

    name = _name_in_code(fn)
    function.report = Tuning(
        choice.code(name, subject.jitted),
        gain,
        report.of(subject.closed, choice.policy),
        {c.code(name, subject.jitted): why or found or 0 for c, found, why in running.trials},
    )
    return function
