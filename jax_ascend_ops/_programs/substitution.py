"""`substitute` and `substitutions`."""

import collections
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

from jax.extend.core import Jaxpr, JaxprEqn

from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._programs import graph, planning, tracing
from jax_ascend_ops._programs.interpreter import Rewrite, Step
from jax_ascend_ops._programs.policy import Policy

_F = TypeVar("_F", bound=Callable[..., Any])

# The policy behind each function that `substitute` returned.
_origins: weakref.WeakKeyDictionary[Any, Policy] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class _Substitution(Rewrite):
    policy: Policy
    rewrites_rules = True

    def replaces(self, eqn: JaxprEqn) -> bool:
        return self.policy.replaces(eqn)

    def enters(self, eqn: JaxprEqn) -> bool:
        return self.policy.why_closed(eqn) is None

    def steps(self, program: graph.Graph) -> Mapping[JaxprEqn, Step]:
        return planning.steps(program, self.policy)


def substitute(fn: _F, *, mode: Mode = DEFAULT_MODE, only: Iterable[str] | None = None) -> _F:
    """`fn` with our operators in place of JAX's, in the libraries that it calls too.

    The result is traced and compiled once for each signature, as under `jax.jit`. Arrays are
    traced, and so is an argument that is a Python float, unless `fn` needs its value. All else is
    static, and `fn` is traced again when a Python object that it reads has changed. What `fn`
    computes in NumPy or at trace time is out of reach.

    Flax NNX objects keep the changes that `fn` makes to them. If `fn` mutates any other argument,
    or stores a traced array outside itself, the call raises a `RuntimeError`.

    Args:
      fn: A function that JAX can trace. It may take and return any pytrees.
      mode: The mode of every operator that is put in. What it cannot serve stays JAX's.
      only: The names of the operators to put in; by default, all that stand for a JAX primitive.
    """
    tracing.check_callable("substitute", fn)
    policy = Policy.checked(mode, only)
    wrapper = tracing.transformed(fn, _Substitution(policy))
    _origins[wrapper] = policy
    return cast(_F, wrapper)


@dataclasses.dataclass(frozen=True)
class Substitutions:
    """Counts of the places in a program, by operator. Printed, it is a table.

    Attributes:
      replaced: For each operator, the number of places that would get it.
      left: For each operator, the number of places that would stay JAX's, by reason.
    """

    replaced: dict[str, int]
    left: dict[str, dict[str, int]]

    def __str__(self) -> str:
        rows = [(name, count, "replaced") for name, count in self.replaced.items()]
        for name, reasons in self.left.items():
            rows += [(name, count, f"left: {reason}") for reason, count in reasons.items()]
        lines = [f"{name:8}{count:5}  {fate}" for name, count, fate in rows]
        return "\n".join(lines) or "nothing to replace"


def substitutions(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Substitutions:
    """What `substitute` would replace in `fn(*args, **kwargs)`, and what it would leave and why.

    Nothing is run, and a `jax.ShapeDtypeStruct` may stand for an array. To ask about a `mode` or
    an `only`, pass the function that `substitute` returned for them. A loop's body counts once.
    Derivative rules count only if `fn` takes the derivative.
    """
    tracing.check_callable("substitutions", fn)
    policy = Policy()
    if isinstance(fn, type(substitute)) and fn in _origins:
        fn, policy = fn.__wrapped__, _origins[fn]  # type: ignore[attr-defined]
    closed, _ = tracing.with_arguments(tracing.trace, fn, args, kwargs)
    counts = collections.Counter(_fates(closed.jaxpr, policy, None))
    report = Substitutions({}, {})
    for (name, reason), count in sorted(counts.items(), key=lambda item: item[0][0]):
        if reason is None:
            report.replaced[name] = count
        else:
            report.left.setdefault(name, {})[reason] = count
    return report


def _fates(jaxpr: Jaxpr, policy: Policy, closed: str | None) -> Iterator[tuple[str, str | None]]:
    program = graph.flattened(jaxpr, lambda eqn: not policy.why_closed(eqn), lambda _: False)
    for eqn in program.eqns:
        if operator := policy.operator_for(eqn):
            yield operator.name, closed or policy.why_left(eqn)
        for body in graph.bodies(eqn):
            yield from _fates(body, policy, closed or policy.why_closed(eqn))
