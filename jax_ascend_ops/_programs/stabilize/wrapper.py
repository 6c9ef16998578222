"""`stabilize`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._programs.calling import arguments, wrapping
from jax_ascend_ops._programs.stabilize import catalog
from jax_ascend_ops._programs.stabilize.recognition import replace_formulas
from jax_ascend_ops._programs.substitute import pipeline
from jax_ascend_ops._programs.substitute.job import Job
from jax_ascend_ops._programs.substitute.policy import Policy

_F = TypeVar("_F", bound=Callable[..., Any])


def job(policy: Policy) -> Job:
    return Job(policy, (replace_formulas, *pipeline.passes()))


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
    arguments.check_callable("stabilize", fn)
    policy = Policy.checked(mode, only, {each.name: each.owner for each in catalog.FORMULAS})
    return cast(_F, wrapping.transformed(fn, lambda: job(policy)))
