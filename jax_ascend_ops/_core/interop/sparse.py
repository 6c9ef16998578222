"""The rule by which `jax.experimental.sparse.sparsify` applies an operator to stored entries."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive, primitives

from jax_ascend_ops._core import primitive, sums
from jax_ascend_ops._core.dispatch import Kernel

_WRAPPERS = primitives.jit_p, primitives.custom_jvp_call_p
# Primitives of ours that compute what their parameter `jaxpr` does. Their modules add them here.
CALLS: list[Primitive] = []


@functools.cache
def register() -> None:
    from jax.experimental.sparse import transform

    for rules in transform.sparse_rules_bcoo, transform.sparse_rules_bcsr:
        rules[primitive.kernel_p] = _rule
        rules[sums.sum_p] = _sum
        for wrapper in (*_WRAPPERS, *CALLS):
            rules[wrapper] = functools.partial(_unwrapping, wrapper, rules.get(wrapper))


def _own_body(wrapper: Primitive, params: Mapping[str, Any]) -> Any:
    """The program inside, if this is a call of ours, or a `jit` or `custom_jvp` around a kernel."""
    if wrapper is primitives.custom_jvp_call_p:
        body = params["call_jaxpr"]
        return body if any(eqn.primitive is primitive.kernel_p for eqn in body.eqns) else None
    body = params["jaxpr"]
    if wrapper in CALLS:
        return body
    inner = [eqn for eqn in body.eqns if eqn.primitive in _WRAPPERS]
    return body if any(_own_body(eqn.primitive, eqn.params) for eqn in inner) else None


def _unwrapping(
    wrapper: Primitive, usual: Any, environment: Any, *values: Any, **params: Any
) -> Any:
    """Looks through our own wrappers, and leaves all others to JAX's rule.

    JAX has no rule for a `jit` on a BCSR matrix. Its rule for `custom_jvp` cannot be
    differentiated, and gives the operand the result's flags, so that duplicates go unsummed.
    """
    from jax.experimental.sparse import transform

    if body := _own_body(wrapper, params):
        return transform.eval_sparse(body.jaxpr, body.consts, values, environment)
    if usual is None:
        raise NotImplementedError(f"sparse rule for {wrapper} is not implemented.")
    return usual(environment, *values, **params)


def _sum(environment: Any, terms: Any, **params: Any) -> Any:
    from jax.experimental.sparse import transform

    plain = transform.sparsify_raw(functools.partial(sums.plain, **params))
    return plain(environment, terms)[0]


@functools.cache
def _preserves_zero(kernel: Kernel) -> bool:
    with jax.core.eval_context(), jax.debug_nans(False), jax.debug_infs(False):
        return not np.any(primitive.bind(kernel, jax.numpy.zeros((), np.float32)))


def _rule(environment: Any, *values: Any, kernel: Kernel) -> Any:
    from jax.experimental.sparse import transform

    if len(values) > 1 or not _preserves_zero(kernel):
        cause = "has several operands" if values[1:] else "does not take zero to zero"
        raise NotImplementedError(
            f"{kernel.function} {cause}, so its result would be dense; "
            "if that is your intent, apply sparse.todense to its argument"
        )
    (matrix,) = transform.spvalues_to_arrays(environment, values)
    if not matrix.unique_indices:  # f(a) + f(b) is not f(a + b).
        matrix = matrix.sum_duplicates(nse=matrix.nse, remove_zeros=False)
    (_, *indices), structure = jax.tree.flatten(matrix)
    results = [
        jax.tree.unflatten(structure, [y, *indices]) for y in primitive.bind(kernel, matrix.data)
    ]
    return transform.arrays_to_spvalues(environment, results)
