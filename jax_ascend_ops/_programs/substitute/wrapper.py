"""`substitute` and `substitutions`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._programs.calling import arguments, wrapping
from jax_ascend_ops._programs.substitute import pipeline, report
from jax_ascend_ops._programs.substitute.job import Job
from jax_ascend_ops._programs.substitute.policy import Blocks, Policy
from jax_ascend_ops._programs.substitute.report import Substitutions

_F = TypeVar("_F", bound=Callable[..., Any])


def substitute(
    fn: _F,
    *,
    mode: Mode = DEFAULT_MODE,
    only: Iterable[str] | None = None,
    blocks: Blocks = None,
    widen_products: bool = False,
) -> _F:
    """`fn` with our operators in place of JAX's, in the libraries that it calls too.

    It is a transformation like `jax.grad`: `fn` is traced at each call, so put `jax.jit` outside.
    Arrays are traced, and all other arguments stay what they are. What `fn` computes in Python or
    NumPy is out of reach.

    Flax NNX objects keep the changes that `fn` makes to them. If a change to any other argument
    would be lost, the call raises a `RuntimeError`.

    Args:
      fn: A function that JAX can trace. It may take and return any pytrees.
      mode: The mode of every operator that is put in. A call for which that mode is not available
        stays JAX's.
      only: The names of the operators to put in; by default, all that stand for a JAX primitive.
        "sin:summed" names the sines that lead only into reductions, and "sin:unsummed" the others.
        "random" and "argmax" name the faster random draws and searches, which change no bit.
      blocks: On one CPU device, runs the stretches of the program that treat rows independently in
        blocks of about so many elements. A mapping gives a size for each length of rows, and leaves
        other stretches whole. `tune` finds what pays.
      widen_products: On a CPU, multiplies matrices of 16-bit floats in float32.
    """
    arguments.check_callable("substitute", fn)
    policy = Policy.checked(mode, only).steering(blocks, widen_products)
    return cast(_F, wrapping.transformed(fn, lambda: Job(policy, pipeline.passes())))


def substitutions(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Substitutions:
    """What `substitute` would replace in `fn(*args, **kwargs)`, and what it would leave and why.

    Where `fn` is or calls a function that `substitute` or `stabilize` returned, under `jit` or
    `grad` too, the report says what that wrapper does. So to ask about a `mode`, an `only` or
    formulas, pass the wrapped function.

    Nothing is run, and a `jax.ShapeDtypeStruct` may stand for an array. A loop's body counts once.
    Derivative rules count only if `fn` takes the derivative.
    """
    arguments.check_callable("substitutions", fn)
    closed = arguments.Call(fn, args, kwargs).trace()
    return report.of(Job(Policy(only_reports=True), pipeline.ANYWHERE)(closed).traced())
