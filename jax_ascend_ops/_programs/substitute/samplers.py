"""Recognises a rejection sampler by its structure.

One comparison that falls the other way makes it draw again, so no error bound limits the change.
"""

import jax
from jax.extend.core import JaxprEqn, Var, primitives

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import walking
from jax_ascend_ops._programs.ir.program import variables


def draws_by_rejection(eqn: JaxprEqn) -> bool:
    """Whether this is a `jit` that takes a key first, and loops until its own draws say stop."""
    if eqn.primitive is not primitives.jit_p or not eqn.invars:
        return False
    first = getattr(eqn.invars[0].aval, "dtype", bool)
    return jax.dtypes.issubdtype(first, jax.dtypes.prng_key) and any(
        inner.primitive is primitives.while_p and _stops_at_random(inner)
        for inner in jaxprs.opened(eqn.params["jaxpr"]).eqns
    )


def _stops_at_random(loop: JaxprEqn) -> bool:
    body, condition = (jaxprs.opened(loop.params[name]) for name in ("body_jaxpr", "cond_jaxpr"))
    random: set[Var] = set()
    for eqn in body.eqns:
        draws = walking.holds(eqn, lambda inner: inner.primitive is primitives.random_bits_p)
        if draws or random.intersection(variables(eqn.invars)):
            random.update(eqn.outvars)
    read = {*variables([x for eqn in condition.eqns for x in eqn.invars])}
    read.update(variables(condition.outvars))
    carried = zip(condition.invars[loop.params["cond_nconsts"] :], body.outvars, strict=True)
    return any(var in read and random.intersection(variables([new])) for var, new in carried)
