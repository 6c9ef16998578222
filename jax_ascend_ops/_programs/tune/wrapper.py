"""`tune`."""

import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from jax_ascend_ops._core import modes
from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._programs.calling import arguments
from jax_ascend_ops._programs.ir import walking
from jax_ascend_ops._programs.substitute import report
from jax_ascend_ops._programs.tune import search
from jax_ascend_ops._programs.tune.candidates import Candidates
from jax_ascend_ops._programs.tune.report import Tuning
from jax_ascend_ops._programs.tune.tuned import Tuned

_P = ParamSpec("_P")
_R = TypeVar("_R")
_PROGRESS_AFTER = 3  # Seconds.
_JIT_OPTIONS = """compiler_options donate_argnames donate_argnums in_shardings keep_unused
    out_shardings static_argnames static_argnums"""


def _name_in_code(fn: Callable[..., Any]) -> str:
    """The name by which the report's code calls `fn`.

    A transformation such as `jax.grad` copies a function's name, which then refers to a different
    function. Such a result is called "fn".
    """
    own = inspect.isfunction(fn) and not hasattr(fn, "__wrapped__")
    return fn.__name__ if own and fn.__name__.isidentifier() else "fn"


def tune(
    fn: Callable[_P, _R],
    /,
    *args: Any,
    mode: Mode = DEFAULT_MODE,
    budget: float = 60.0,
    allow_effects: bool = False,
    **kwargs: Any,
) -> Tuned[_P, _R]:
    """The fastest way to compile `fn`, found by timing `fn(*args, **kwargs)` on this machine.

    The result is used like `jax.jit(fn)`. The plain program is always a candidate, and wins a tie.
    The others have some of our operators and formulas in it, run in blocks, or have other compiler
    options, and must give the plain program's result to within rounding. Nothing is cached: print
    the result's `report`, which has the line of code that makes the same choice with no search.

    Args:
      fn: A function that JAX can trace. If it has a keyword of one of the names below, bind that
        with `functools.partial`.
      *args: Arguments like those that it will get.
      mode: The mode of the operators that may be put in.
      budget: The number of seconds after which the search starts no further candidate.
      allow_effects: Lets a function that prints, calls back, or uses a `jax.Ref` run many times.
      **kwargs: Its keyword arguments, and these options of `jax.jit`: `static_argnums`,
        `static_argnames`, `donate_argnums`, `donate_argnames`, `in_shardings`, `out_shardings`,
        `keep_unused` and `compiler_options`. The search itself donates only copies.
    """
    import tqdm  # Only a search needs it.

    arguments.check_callable("tune", fn)
    modes.check_mode(mode)
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real) or not budget >= 0:
        raise ValueError(
            f"budget must be a number of seconds, from 0 to {math.inf}, not {budget!r}"
        )
    options = {name: kwargs.pop(name) for name in _JIT_OPTIONS.split() if name in kwargs}
    candidates = Candidates(fn, args, kwargs, {k: v for k, v in options.items() if v is not None})
    if not allow_effects and (eqn := next(walking.with_effects(candidates.closed.eqns), None)):
        raise ValueError(
            f"tune runs a function hundreds of times, which would repeat its `{eqn.primitive}`; "
            "pass allow_effects=True if that does no harm, or tune the part that has no effect"
        )
    style = {"delay": _PROGRESS_AFTER, "leave": False}
    with tqdm.tqdm(desc="tuning", unit="candidate", disable=None, **style) as bar:
        running = search.Search(candidates, mode, budget, bar.update)
        try:
            choice, functions, gain = running.winner()
        finally:
            candidates.restore()

    where = _name_in_code(fn), candidates.options if candidates.jitted else None
    tuning = Tuning(
        choice.code(*where),
        gain,
        report.of(candidates.program(choice.under_its_wrapper)),
        {each.code(*where): why or found or 0 for each, found, why in running.trials},
    )
    return Tuned(fn, *functions, tuning)
