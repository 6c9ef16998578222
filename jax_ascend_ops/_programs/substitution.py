"""`substitute`, `stabilize` and `substitutions`."""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from jax.extend.core import JaxprEqn

from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._jax.jaxprs import Step
from jax_ascend_ops._programs import elementwise, graph, planning, report
from jax_ascend_ops._programs.calling import tracing
from jax_ascend_ops._programs.formulas import recognition
from jax_ascend_ops._programs.interpreter import Rewrite
from jax_ascend_ops._programs.policy import Policy
from jax_ascend_ops._programs.report import Substitutions
from jax_ascend_ops._programs.saturation import Use

_F = TypeVar("_F", bound=Callable[..., Any])

# The policy behind each function that `substitute` or `stabilize` returned.
_origins: weakref.WeakKeyDictionary[Any, Policy] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class _Substitution(Rewrite):
    policy: Policy
    use: Use = Use.PLAIN  # What the program around this one does with its results.
    rewrites_rules = True

    def replaces(self, eqn: JaxprEqn) -> bool:
        return self.policy.replaces(eqn)

    def enters(self, eqn: JaxprEqn) -> bool:
        return self.policy.why_closed(eqn) is None

    def steps(self, program: graph.Graph) -> Mapping[JaxprEqn, Step]:
        def usual(eqn: JaxprEqn, use: Use) -> Step:
            return dataclasses.replace(self, use=use).usual_step(eqn)

        return planning.steps(program, self.policy, self.use, usual)


class _Stabilization(_Substitution):
    def examines(self, eqn: JaxprEqn) -> bool:
        # Every formula holds a function that is approximated.
        return eqn.primitive.name in elementwise.INEXACT or self.replaces(eqn)

    def program(self, closed: Any, caller: Any) -> graph.Graph:
        return recognition.stabilized(closed, self.policy, self.use, caller).program


def _wrapped(fn: _F, rewrite: _Substitution) -> _F:
    wrapper = tracing.transformed(fn, rewrite)
    _origins[wrapper] = rewrite.policy
    return cast(_F, wrapper)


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
      mode: The mode of every operator that is put in. A call for which that mode is not available
        stays JAX's.
      only: The names of the operators to put in; by default, all that stand for a JAX primitive.
        "sin:summed" names the sines that lead only into reductions, and "sin:unsummed" the others.
    """
    tracing.check_callable("substitute", fn)
    return _wrapped(fn, _Substitution(Policy.checked(mode, only)))


def stabilize(fn: _F, *, mode: Mode = DEFAULT_MODE, only: Iterable[str] | None = None) -> _F:
    """`substitute`, which also replaces whole formulas that overflow or cancel.

    For example, `log(1 + exp(x))` becomes `softplus(x)`, and `1 - sigmoid(x)` becomes
    `sigmoid(-x)`. Each is equal to the written formula in the real numbers. Formulas are known by
    their structure, in libraries too. Take the gradient outside, as in `jax.grad(stabilize(f))`,
    so that it comes from the stable forms. `substitutions` lists what is recognised.

    Args:
      fn: A function that JAX can trace. Its arguments are treated as by `substitute`.
      mode: The mode of every operator that is put in. A call or formula for which that mode is not
        available stays as written.
      only: The names of the operators to put in, for primitives and formulas alike. It also
        takes "logsumexp" and "log_softmax".
    """
    tracing.check_callable("stabilize", fn)
    return _wrapped(fn, _Stabilization(Policy.checked(mode, only, stabilizes=True)))


def rewritten(closed: Any, policy: Policy) -> Callable[..., list[Any]]:
    """A program that has been traced already, as a function under this policy."""
    rewrite = (_Stabilization if policy.stabilizes else _Substitution)(policy)
    return lambda *arrays: rewrite.evaluate(closed, *arrays)


def substitutions(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Substitutions:
    """What `substitute` would replace in `fn(*args, **kwargs)`, and what it would leave and why.

    Nothing is run, and a `jax.ShapeDtypeStruct` may stand for an array. To ask about a `mode` or
    an `only`, pass the function that `substitute` returned for them. To ask about formulas, pass
    one that `stabilize` returned. A loop's body counts once. Derivative rules count only if `fn`
    takes the derivative.
    """
    tracing.check_callable("substitutions", fn)
    policy = Policy()
    if isinstance(fn, type(substitute)) and fn in _origins:
        fn, policy = fn.__wrapped__, _origins[fn]  # type: ignore[attr-defined]
    closed, _ = tracing.with_arguments(tracing.trace, fn, args, kwargs)
    return report.of(closed, policy)
