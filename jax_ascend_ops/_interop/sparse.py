"""The rule by which `jax.experimental.sparse.sparsify` applies an operator to stored entries."""

import functools
from typing import Any

import jax
import numpy as np

from jax_ascend_ops._core import primitive
from jax_ascend_ops._core.dispatch import Kernel


@functools.cache
def register() -> None:
    from jax.experimental.sparse import transform

    transform.sparse_rules_bcoo[primitive.kernel_p] = _rule
    transform.sparse_rules_bcsr[primitive.kernel_p] = _rule


@functools.cache
def _preserves_zero(kernel: Kernel) -> bool:
    with jax.core.eval_context(), jax.debug_nans(False), jax.debug_infs(False):
        return not np.any(primitive.bind(kernel, jax.numpy.zeros((), np.float32)))


def _rule(environment: Any, *values: Any, kernel: Kernel) -> Any:
    from jax.experimental.sparse import transform

    if len(values) > 1 or not _preserves_zero(kernel):
        raise NotImplementedError(
            f"{kernel.function} does not take zero to zero, so its result would be dense; "
            "if that is your intent, apply sparse.todense to its argument"
        )
    (matrix,) = transform.spvalues_to_arrays(environment, values)
    if not matrix.unique_indices:  # f(a) + f(b) is not f(a + b).
        matrix = matrix.sum_duplicates(nse=matrix.nse, remove_zeros=False)
    (_, *indices), structure = jax.tree.flatten(matrix)
    results = [structure.unflatten([y, *indices]) for y in primitive.bind(kernel, matrix.data)]
    return transform.arrays_to_spvalues(environment, results)
