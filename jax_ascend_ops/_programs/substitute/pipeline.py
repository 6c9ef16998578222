"""The passes of `substitute`, in their order."""

import functools

import jax

from jax_ascend_ops._core import interop
from jax_ascend_ops._programs.ir import rewriting, walking
from jax_ascend_ops._programs.ir.program import Program
from jax_ascend_ops._programs.substitute import saturation
from jax_ascend_ops._programs.substitute.cpu.contraction import round_products
from jax_ascend_ops._programs.substitute.cpu.draws import fuse_draws
from jax_ascend_ops._programs.substitute.cpu.loops import cut_loops, flatten_short_rows, fuse_sums
from jax_ascend_ops._programs.substitute.cpu.products import widen_products
from jax_ascend_ops._programs.substitute.cpu.regions import defer_reductions, defer_stretches
from jax_ascend_ops._programs.substitute.job import Job, Pass
from jax_ascend_ops._programs.substitute.operators import choose_operators, mark_rows
from jax_ascend_ops._programs.substitute.sharing import share_operands


def enter_bodies(program: Program, job: Job) -> Program:
    """Does the whole job on the programs that loops, branches and calls hold, and their rules."""
    uses, steps = saturation.uses(program, job.use), {}
    for eqn in program.eqns:
        descent = job.descent(saturation.of(eqn, uses), eqn)
        if descent.enters(eqn) and walking.bodies(eqn) and descent.reaches(eqn):
            steps[eqn] = functools.partial(descent.step, eqn)
    return rewriting.replaced(program, steps)


ANYWHERE: tuple[Pass, ...] = (choose_operators, enter_bodies, share_operands, mark_rows)
ON_A_CPU: tuple[Pass, ...] = (
    widen_products,
    flatten_short_rows,
    fuse_sums,
    cut_loops,
    round_products,
    defer_stretches,
    defer_reductions,
    fuse_draws,
)


def passes() -> tuple[Pass, ...]:
    """Those for the call in progress. Steering takes primitives that Pallas and `jet` lack."""
    steers = jax.default_backend() == "cpu" and not interop.special_bind()
    return ANYWHERE + ON_A_CPU * steers
