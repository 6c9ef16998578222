"""`stabilize`."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from jax_ascend_ops._core.modes import DEFAULT_MODE, Mode
from jax_ascend_ops._programs.calling import arguments, wrapping
from jax_ascend_ops._programs.ir import notes, source_lines
from jax_ascend_ops._programs.ir.program import Program
from jax_ascend_ops._programs.stabilize import accumulation, catalog, masking, norms, tabulation
from jax_ascend_ops._programs.stabilize.recognition import replace_formulas
from jax_ascend_ops._programs.stabilize.wide import keep_for_widening
from jax_ascend_ops._programs.substitute import pipeline
from jax_ascend_ops._programs.substitute.job import Job, Pass
from jax_ascend_ops._programs.substitute.operators import choose_operators
from jax_ascend_ops._programs.substitute.policy import Blocks, Policy

_F = TypeVar("_F", bound=Callable[..., Any])


# What `only` may name, besides the operators that stand for a primitive.
NAMES = {each.name: each.owner for each in catalog.FORMULAS} | dict.fromkeys(
    (accumulation.NAME, masking.NAME, norms.NORM, norms.VARIANCE, tabulation.NAME)
)
CURES: tuple[Pass, ...] = (
    replace_formulas,
    norms.center_variances,
    norms.replace_norms,
    masking.mask_cotangents,
    tabulation.tabulate,
    masking.mask_tangents,
    accumulation.accumulate_in_float32,
)
SCOPE = "ascend_stabilized"  # The named scope of a step that has been offered every cure.
_warned: set[source_lines.Line] = set()


def job(policy: Policy, warns: bool = False) -> Job:
    wide = choose_operators, pipeline.enter_bodies, keep_for_widening
    rest = wide if policy.wide else pipeline.passes()
    return Job(policy, (*CURES, *[warn_of_gradients, _mark] * warns, *rest))


def _mark(program: Program, _: Job) -> Program:
    return program.having(notes.noted(eqn, [SCOPE]) for eqn in program.eqns)


def warn_of_gradients(program: Program, _: Job) -> Program:
    """Says once, for each line, that a formula was differentiated before it could be cured."""
    for note in (each for eqn in program.eqns for each in notes.on(eqn) if each.slope_is_left):
        if (line := source_lines.line_of(note.traceback)) not in _warned:
            _warned.add(line)
            warnings.warn_explicit(
                f"stabilize has cured the value of {note.formula} here, but not its slope, which "
                "JAX had already taken. Wrap the loss and take the gradient outside, as in "
                "jax.grad(ops.stabilize(loss)), or pass wide=True",
                UserWarning,
                line.file or __file__,
                line.line or 0,
            )
            break
    return program


def stabilize(
    fn: _F,
    *,
    mode: Mode = DEFAULT_MODE,
    only: Iterable[str] | None = None,
    wide: bool = False,
    blocks: Blocks = None,
    widen_products: bool = False,
) -> _F:
    """`substitute`, which also replaces whole formulas that overflow or cancel.

    For example, `log(1 + exp(x))` becomes `softplus(x)`, and `1 - sigmoid(x)` becomes
    `sigmoid(-x)`. Each is equal to the written formula in the real numbers. Formulas are known by
    their structure, in libraries too. An element that `where` drops adds nothing to a gradient, a
    norm neither overflows nor underflows, and 16-bit floats are added up in float32. A long formula
    of one 16-bit argument is read from a table of its results, each computed in float64.

    Take the gradient outside, as in `jax.grad(stabilize(f))`, so that it comes from the stable
    forms. `substitutions` lists what is recognised.

    Args:
      fn: A function that JAX can trace. Its arguments are treated as by `substitute`.
      mode: The mode of every operator that is put in. A call or formula for which that mode is not
        available stays as written.
      only: The names of the operators to put in, for primitives and formulas alike. It also
        takes "logsumexp", "log_softmax", "sqrt", "norm", "var", "where", "accumulate" and
        "table".
      wide: Runs every step in float64, whether or not x64 is on, and rounds each result once.
        Arguments and results keep their types. `mode` then makes no difference.
      blocks: As for `substitute`.
      widen_products: As for `substitute`.
    """
    arguments.check_callable("stabilize", fn)
    if not isinstance(wide, bool):
        raise TypeError(f"wide must be True or False, not {wide!r}")
    policy = Policy.checked(mode, only, NAMES).steering(blocks, widen_products)
    if wide:
        policy = dataclasses.replace(policy, mode=DEFAULT_MODE, wide=True)
    warns = only is None and not wide
    return cast(_F, wrapping.transformed(fn, lambda: job(policy, warns)))
