"""`stabilize` with `wide=True`: the whole program in float64, and its results rounded once.

The program keeps its own types until it is lowered, so no transformation meets a float64 while x64
is off. A derivative computes the steps again, since a stored one would be rounded.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.primitive import kernel_p
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import flattening, kinds, tracing, widening
from jax_ascend_ops._programs.ir.composite import Composite, Target
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_real, type_of
from jax_ascend_ops._programs.ir.rewriting import Descent
from jax_ascend_ops._programs.reproducible import steps
from jax_ascend_ops._programs.substitute import pipeline
from jax_ascend_ops._programs.substitute.cpu.contraction import round_products
from jax_ascend_ops._programs.substitute.job import Job
from jax_ascend_ops._programs.substitute.policy import Policy


@dataclasses.dataclass(frozen=True)
class _Wide(Composite):
    blocks: Any = ()
    name = "ascend_wide"
    recomputes = True
    needs_x64 = True

    def lower(self, closed: Any, operands: Sequence[Any], target: Target) -> Sequence[Any]:
        if "tpu" in target.platforms:
            raise ValueError("wide=True needs float64, which a TPU lacks; use stabilize without it")
        arrays = [widening.widened(x) if widening.is_inexact(x.dtype) else x for x in operands]
        narrow = tracing.jaxpr_of(with_jaxs_functions(closed), closed.in_avals)
        wide = tracing.jaxpr_of(widening.program(narrow), map(jax.typeof, arrays))
        steering = pipeline.ON_A_CPU if target.is_one_cpu else (round_products,)
        policy = Policy(only=frozenset(), wide=True, blocks=self.blocks)
        results = Job(policy, (pipeline.enter_bodies, *steering))(wide)(*arrays)
        return list(map(_rounded, results, closed.out_avals))


def keep_for_widening(program: Program, job: Job) -> Program:
    """Puts the whole program into one composite, which is widened when it is lowered."""
    if job.use is not None:  # It is a body, and is widened with the program around it.
        return program
    if any(isinstance(x.aval, jax.ref.AbstractRef) for x in (*program.inputs, *program.consts)):
        raise ValueError("wide=True cannot take a jax.Ref; pass its value, and return the new one")
    eqn = _Wide(blocks=job.policy.blocks).equation(program.with_consts_as_inputs())
    return Program(program.inputs, [eqn], eqn.outvars, program.consts)


def with_jaxs_functions(closed: Any, caller: Any = None) -> Callable[..., list[Any]]:
    """Gives back to XLA each function that it has, whose float64 is ample and often faster."""
    descent = Descent(with_jaxs_functions, _has_a_primitive, lambda eqn: kinds.has(eqn, _ENTERED))
    program = flattening.flatten(closed, lambda _: False, caller=caller)
    own = {eqn: functools.partial(_by_jax, eqn) for eqn in filter(_has_a_primitive, program.eqns)}
    return functools.partial(program, steps=descent.steps(program) | own)


_ENTERED = Kind.CALL | Kind.CONTROL


def _has_a_primitive(eqn: JaxprEqn) -> bool:
    if eqn.primitive is not kernel_p or not is_real(result := eqn.outvars[0]):
        return False
    function = eqn.params["kernel"].function
    offered = getattr(function, "stands_for", None) and (function.arity > 1 or not function.exact)
    dtypes = {type_of(x).dtype for x in (result, *eqn.invars[: function.arity])}
    return bool(offered) and len(dtypes) == 1 and np.dtype(np.float64) not in dtypes


def _by_jax(eqn: JaxprEqn, read: jaxprs.Read) -> Sequence[Any]:
    function = eqn.params["kernel"].function
    return [getattr(lax, function.stands_for.name)(*map(read, eqn.invars[: function.arity]))]


def _rounded(y: Any, wanted: Any) -> Any:
    """XLA would round to 16 bits by way of float32, and so twice."""
    if not widening.is_inexact(wanted.dtype):
        return y
    twice = jnp.issubdtype(wanted.dtype, jnp.floating) and wanted.dtype.itemsize < 4
    y = steps.rounded(y, wanted.dtype) if twice else lax.convert_element_type(y, wanted.dtype)
    return promotion.weakened(y) if wanted.weak_type else y
