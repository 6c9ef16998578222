"""Multiplies 16-bit matrices in float32, which is faster on a CPU that lacks 16-bit products."""

import functools

import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import rewriting
from jax_ascend_ops._programs.ir.program import Program, type_of
from jax_ascend_ops._programs.substitute import policy
from jax_ascend_ops._programs.substitute.job import Job


def _widened(eqn: JaxprEqn, read: jaxprs.Read) -> list[Array]:
    wide = eqn.replace(params=eqn.params | {"preferred_element_type": np.dtype(np.float32)})
    (y,) = jaxprs.bind(wide, [read(x).astype(np.float32) for x in eqn.invars])
    return [y.astype(type_of(eqn.outvars[0]).dtype)]


def widen_products(program: Program, job: Job) -> Program:
    """XLA adds the terms up in float32 anyway, so only their order may change."""
    products = filter(policy.is_narrow_product, program.eqns) if job.policy.widens_products else ()
    return rewriting.replaced(program, {eqn: functools.partial(_widened, eqn) for eqn in products})
