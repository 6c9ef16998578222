"""A formula of one 16-bit argument as a table of all its results, and so are its slopes.

The entries are computed in float64 by NumPy, from our own kernels and IEEE arithmetic alone, so
they are the same on every machine.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._arithmetic import bits, in_numpy
from jax_ascend_ops._core import nan_checks, narrow, primitive
from jax_ascend_ops._core.definition import Function, Point
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import flattening, keys, walking

_MOST_TABLES = 256
_SCALAR = jax.ShapeDtypeStruct((), np.float64)
_DROPPED = np.float32(-0.0)  # In a table of slopes, it stands where a select drops the tangent.
_OVERFLOWED = np.finfo(np.float32).max  # It stands for a finite slope that float32 cannot hold.


@contextlib.contextmanager
def on_scalars() -> Iterator[None]:
    """The context in which a formula is traced, whatever surrounds its call."""
    no_mesh = jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))
    with jax.enable_x64(True), jax.disable_jit(False), no_mesh:
        yield


def traced(fn: Callable[..., Any], arity: int = 2) -> Any:
    with on_scalars():
        return jax.make_jaxpr(lambda *xs: fn(*xs))(*[_SCALAR] * arity)


@functools.cache
def _written_out(function: Function, arity: int) -> Any:
    return traced(functools.partial(Kernel(function).run, "cpu"), arity)


def _evaluated(closed: Any, *arrays: np.ndarray) -> np.ndarray:
    program = flattening.flatten(closed, flattening.is_closed_call).pruned()
    values = {**program.consts, **dict(zip(program.inputs, arrays, strict=True))}
    for eqn in program.eqns:
        operands = [in_numpy.read(values, x) for x in eqn.invars]
        if eqn.primitive is primitive.kernel_p:
            kernel = _written_out(eqn.params["kernel"].function, len(operands))
            results = in_numpy.evaluate(kernel, *np.broadcast_arrays(*operands))
        else:
            results = in_numpy.results(eqn, operands)
        values.update(zip(eqn.outvars, results, strict=True))
    return np.broadcast_to(in_numpy.read(values, program.results[0]), arrays[0].shape)


def _run(closed: Any, x: Array) -> Array:
    return jaxprs.evaluate(closed, [x, np.float64(1)])[0]


def _rounded_once(y: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A cast rounds by way of float32, which does no harm if that is rounded to odd."""
    nearest = y.astype(np.float32)
    inward = nearest.view(np.uint32) - (abs(nearest) > abs(y))
    odd = np.where(nearest == y, nearest, (inward | np.uint32(1)).view(np.float32))
    return np.where(np.isnan(y), np.asarray(np.nan, dtype), odd.astype(dtype))


class Table:
    """A jaxpr of float64 scalars x and t, for each x of a 16-bit type.

    A formula ignores t. A slope is linear in t, and its entries are in float32, so that it does not
    overflow or underflow where its product with t does not.
    """

    def __init__(self, closed: Any, dtype: np.dtype, is_slope: bool) -> None:
        self._closed, self._dtype = closed, dtype
        with np.errstate(all="ignore"):
            x = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float64)
            y = _evaluated(closed, x, np.ones(()))
            if is_slope:
                y = np.where(abs(y) < 2.0**-126, 0, np.where(np.isnan(y), np.nan, y))
                y = np.where(np.isfinite(y), np.clip(y, -_OVERFLOWED, _OVERFLOWED), y)
                dropped = _evaluated(closed, x, np.full((), np.nan)) == 0
                entries = np.where(dropped, _DROPPED, y.astype(np.float32))
            else:
                entries = _rounded_once(y, dtype)
        self._drops = is_slope and bool(dropped.any())
        self._overflows = is_slope and bool((abs(y) == _OVERFLOWED).any())
        self._entries, self._entry_type = entries.view(f"u{entries.itemsize}"), entries.dtype
        self._function = Function(
            name=f"table_{narrow.digest(self._entries):08x}",
            formula=self._looked_up,
            partials=(self._partial,),
            rounds_itself=True,
        )

    def _looked_up(self, _: Any, __: Any, x: Array) -> Sequence[Array]:
        y = narrow.looked_up(self._entries, "cpu", x.astype(self._dtype), self._entry_type)
        return [y.astype(x.dtype)]

    def _partial(self, at: Point, t: Array) -> Array:
        if table := self._slope:
            return table._scaled(at(table._function), t)
        with jax.enable_x64(True):
            slope = jnp.vectorize(lambda x: _run(self._derivative, x))(at.x.astype(np.float64))
            return t * slope.astype(t.dtype)

    @functools.cached_property
    def _derivative(self) -> Any:
        return traced(lambda x, t: jax.jvp(functools.partial(_run, self._closed), [x], [t])[1])

    @functools.cached_property
    def _slope(self) -> "Table | None":
        """None for the high derivatives of the gamma family, for which we have no kernel."""
        steps = walking.walk(self._derivative.eqns)
        lacking = any(eqn.primitive is lax.polygamma_p for eqn, *_ in steps)
        return None if lacking else table_of(self._derivative, self._dtype, True)

    def _scaled(self, slope: Array, t: Array) -> Array:
        if self._drops:
            t = jnp.where(bits.to_bits(slope) == _DROPPED.view(np.uint32), 0, t)
        if self._overflows:  # The product is still infinite, unless t is zero.
            t = t * jnp.where(abs(slope) == _OVERFLOWED, _OVERFLOWED, np.float32(1))
        return t * slope

    def __call__(self, x: Array, t: Array | None = None) -> Array:
        """The formula's value, or a slope times t, in float32."""
        kernel = Kernel(self._function, layout=self._dtype, planned=True)
        (y,) = primitive.bind(kernel, x.astype(self._entry_type))
        return nan_checks.witnessed(y if t is None else self._scaled(y, t.astype(np.float32)))


@functools.lru_cache(_MOST_TABLES)
def _slot(_: Hashable) -> list[Table]:
    return []


def table_of(closed: Any, dtype: np.dtype, is_slope: bool) -> Table:
    """The same object for the same formula, so that what holds it is compiled only once."""
    slot = _slot((keys.of_jaxpr(closed)[:2], keys.of_value(closed.consts), dtype, is_slope))
    slot += [] if slot else [Table(closed, dtype, is_slope)]
    return slot[0]
