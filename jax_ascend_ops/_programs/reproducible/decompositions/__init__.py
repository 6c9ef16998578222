"""Fixed algorithms, made of covered steps, for operations whose exact result is out of reach.

Each is plain JAX code that takes an equation and its operands. Its own steps are then fixed as any
program's are, float64 arithmetic included, so that it has one result too. Users commit those bits:
a change here must keep every rounding, and the order of every sum.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.ir.program import is_float, is_real, type_of
from jax_ascend_ops._programs.reproducible import steps
from jax_ascend_ops._programs.reproducible.decompositions import (
    collectives,
    complex_numbers,
    fourier,
    linear_algebra,
    polygamma,
    ragged,
    scans,
)

Decomposition = Callable[..., Sequence[Any]]


def _on_any_mesh(algorithm: Callable[..., Any]) -> Decomposition:
    """For a function of operands and parameters. XLA chooses how to shard its steps."""

    def decomposition(eqn: JaxprEqn, *operands: jax.Array) -> Sequence[Any]:
        types = list(map(type_of, eqn.outvars))

        def results(*operands: jax.Array) -> list[jax.Array]:
            found = jax.tree.leaves(algorithm(*operands, **eqn.params))
            return [y.astype(t.dtype) for y, t in zip(found, types, strict=True)]

        return steps.on_any_mesh(results, types, *operands)

    return decomposition


REAL: dict[str, Decomposition] = {
    "cholesky": _on_any_mesh(linear_algebra.cholesky),
    "cumlogsumexp": _on_any_mesh(scans.cumlogsumexp),
    "cumprod": _on_any_mesh(scans.cumprod),
    "lu": _on_any_mesh(linear_algebra.lu),
    "pmax": collectives.extreme,
    "pmin": collectives.extreme,
    "polygamma": _on_any_mesh(polygamma.polygamma),
    "ragged_dot_general": _on_any_mesh(ragged.dot),
    "reduce_prod": _on_any_mesh(scans.prod),
    "reduce_scatter": collectives.sum_scatter,
    "triangular_solve": _on_any_mesh(linear_algebra.triangular_solve),
}
COMPLEX: dict[str, Decomposition] = complex_numbers.TABLE | {"fft": _on_any_mesh(fourier.fft)}


def of(eqn: JaxprEqn) -> Decomposition | None:
    floats = list(filter(is_float, (*eqn.invars, *eqn.outvars)))
    if any(type_of(x).dtype == np.complex64 for x in floats):
        return COMPLEX.get(eqn.primitive.name)
    return REAL.get(eqn.primitive.name) if floats and all(map(is_real, floats)) else None
