"""Factorisations and triangular solves, by elimination in float64, one column at a time.

Nothing is summed along an axis, so a matrix of a batch, or a column of a right-hand side, has the
bits that it has alone.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._programs.reproducible.steps import wide


def _places(a: Array) -> tuple[Array, Array]:
    """The number of each row, as a column, and that of each column."""
    return lax.iota(np.int32, a.shape[-2])[:, None], lax.iota(np.int32, a.shape[-1])


def _row(a: Array, i: Array) -> Array:
    return lax.dynamic_slice_in_dim(a, i, 1, -2 % a.ndim)


def _column(a: Array, j: Array) -> Array:
    return lax.dynamic_slice_in_dim(a, j, 1, a.ndim - 1)


def _repeated(count: int, step: Any, start: Any) -> Any:
    return lax.fori_loop(0, count, step, start) if count else start


def cholesky(a: Array) -> Array:
    """Reads the lower triangle. As in JAX, a matrix that is not positive definite gives NaN."""
    rows, columns = _places(a)

    def eliminate(j: Array, a: Array) -> Array:
        column = _column(a, j)
        scaled = column / lax.sqrt(_row(column, j))
        column = lax.optimization_barrier(jnp.where(column == np.inf, column, scaled))
        return jnp.where(columns > j, a - column * column.mT, jnp.where(columns == j, column, a))

    factor = jnp.where(rows >= columns, _repeated(len(columns), eliminate, wide(a)), 0)
    return jnp.where(jnp.isnan(factor).any((-2, -1), keepdims=True), np.nan, factor)


@functools.partial(jnp.vectorize, signature="(m,n)->(m,n),(k),(m)")
def lu(a: Array) -> tuple[Array, Array, Array]:
    """With partial pivoting. A column that is already zero is left as it is."""
    rows, columns = _places(a)
    turns = columns[: min(a.shape)]

    def eliminate(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, pivots, order = state
        # Bits order sizes, NaN too. jax 0.10 cannot lower a 64-bit `argmax` with x64 off.
        sizes = jnp.where(rows >= j, lax.bitcast_convert_type(abs(_column(a, j)), np.int64), -1)
        i = jnp.where(sizes == sizes.max(), rows, len(rows)).min()

        def swapped(x: Array) -> Array:
            ith, jth = lax.optimization_barrier((_row(x, i), _row(x, j)))
            return jnp.where(rows == j, ith, jnp.where(rows == i, jth, x))

        a = swapped(a)
        row, column = _row(a, j), _column(a, j)
        pivot = _row(column, j)
        row, column = lax.optimization_barrier((row, column / jnp.where(pivot == 0, 1, pivot)))
        below = jnp.where(columns > j, a - column * row, jnp.where(columns == j, column, a))
        return jnp.where(rows > j, below, a), jnp.where(turns == j, i, pivots), swapped(order)

    zero = jnp.zeros_like(a, np.int32, ())  # In `shard_map` it varies as the matrix does.
    a, pivots, order = _repeated(len(turns), eliminate, (wide(a), turns + zero, rows + zero))
    return a, pivots, order[:, 0]


def triangular_solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, transpose_a: bool, **params: Any
) -> Array:
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    b = b if left_side else b.mT
    rows, _ = _places(b)

    def substitute(turn: Array, b: Array) -> Array:
        j = turn if lower else len(rows) - 1 - turn
        column = wide(_column(a, j))
        solved = _row(b, j) if params["unit_diagonal"] else _row(b, j) / _row(column, j)
        column, solved = lax.optimization_barrier((column, solved))
        waiting = rows > j if lower else rows < j
        return jnp.where(waiting, b - column * solved, jnp.where(rows == j, solved, b))

    x = _repeated(len(rows), substitute, wide(b))
    return x if left_side else x.mT
