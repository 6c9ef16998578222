"""The rule by which `jax.experimental.sparse.sparsify` applies an operator to stored entries."""

import functools
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from jax_ascend_ops._core import primitive, sums
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import traces

# Primitives of ours that compute what their parameter `jaxpr` does. Their modules add them here.
CALLS: list[Primitive] = []


@functools.cache
def register() -> None:
    """Adds rules for our own primitives. Those of JAX's stay as they are."""
    from jax.experimental.sparse import transform

    for rules in transform.sparse_rules_bcoo, transform.sparse_rules_bcsr:
        rules |= {primitive.kernel_p: _rule, sums.sum_p: _sum, **dict.fromkeys(CALLS, _call)}


def is_tracing() -> bool:
    """Whether `sparsify` is tracing, so that an operator should be the bare primitive.

    JAX has no rule for a `jit` on a BCSR matrix, and cannot differentiate its own for `custom_jvp`.
    """
    from jax.experimental.sparse import transform

    def is_sparse(trace: Any) -> bool:
        frame = getattr(trace, "frame", None)
        purpose = getattr(getattr(frame, "debug_info", None), "traced_for", None)
        return purpose == "sparsify" or isinstance(trace, transform.SparseTrace)

    return any(map(is_sparse, traces.current()))


def _call(environment: Any, *values: Any, jaxpr: Any, **_: Any) -> Any:
    from jax.experimental.sparse import transform

    return transform.eval_sparse(jaxpr.jaxpr, jaxpr.consts, values, environment)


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
    # The result keeps the operand's flags, since JAX's rule for `custom_jvp` gives it the result's.
    structure = jax.tree.structure(matrix)
    if not matrix.unique_indices:  # f(a) + f(b) is not f(a + b).
        matrix = matrix.sum_duplicates(nse=matrix.nse, remove_zeros=False)
    _, *indices = jax.tree.leaves(matrix)
    results = [
        jax.tree.unflatten(structure, [y, *indices]) for y in primitive.bind(kernel, matrix.data)
    ]
    return transform.arrays_to_spvalues(environment, results)
