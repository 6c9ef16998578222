"""The rewrite that gives each equation its one result."""

import functools
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom, Read, Step
from jax_ascend_ops._programs import graph, widening
from jax_ascend_ops._programs.graph import Graph
from jax_ascend_ops._programs.interpreter import Rewrite
from jax_ascend_ops._programs.reproducing import coverage, digests, dots, functions, limbs, steps
from jax_ascend_ops._programs.reproducing.coverage import Kind, kind_of
from jax_ascend_ops._programs.widening import is_float

_FLUSHING = Kind.ARITHMETIC, Kind.FUNCTION, Kind.SUM
_RESHAPING = graph.RESHAPES | {"broadcast_in_dim"}


class Fixing(Rewrite):
    """It is applied when a program is lowered, after every transformation."""

    rewrites_rules = False

    def replaces(self, eqn: JaxprEqn) -> bool:
        return kind_of(eqn) not in (Kind.UNCHANGED, Kind.ENTERED)

    def enters(self, eqn: JaxprEqn) -> bool:
        return kind_of(eqn) is Kind.ENTERED

    def program(self, closed: Any, caller: Any) -> Graph:
        flat = graph.flattened(jaxprs.opened(closed), rules=False)
        return Graph(flat.live, flat.results)

    def steps(self, program: Graph) -> Mapping[JaxprEqn, Step]:
        return {
            eqn: functools.partial(_step, program, eqn)
            if self.replaces(eqn)
            else self.usual_step(eqn)
            for eqn in program.eqns
        }


def _step(program: Graph, eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    def operand(atom: Atom) -> Array:
        x = lax.convert_element_type(read(atom), graph.type_of(atom).dtype)
        source = program.source.get(atom) if isinstance(atom, Var) else None
        clean = source is not None and kind_of(source) in _FLUSHING
        # A sum flushes its terms as it reads them.
        keeps = (
            eqn.primitive.name in ("bitcast_convert_type", "scatter") or kind_of(eqn) is Kind.SUM
        )
        if clean or keeps or not is_float(x.dtype):
            return x
        return steps.flushed(x)

    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        if total := _sum_behind(program, eqn):
            aval = graph.type_of(eqn.outvars[0])
            exact = _sum(total, list(map(operand, total.invars))).reshape(aval.shape)
            results: Sequence[Array] = [steps.rounded_sum(exact, aval.dtype)]
        else:
            results = _results(eqn, list(map(operand, eqn.invars)))
    weak = (graph.type_of(var).weak_type for var in eqn.outvars)
    return [promotion.weakened(y) if w else y for y, w in zip(results, weak, strict=True)]


def _results(eqn: JaxprEqn, operands: Sequence[Array]) -> Sequence[Array]:
    dtype = graph.type_of(eqn.outvars[0]).dtype
    match kind_of(eqn):
        case Kind.ARITHMETIC:
            arithmetic = steps.ARITHMETIC[eqn.primitive.name]
            return [arithmetic(*(x.astype(dtype) for x in operands), **eqn.params)]
        case Kind.FUNCTION if "kernel" in eqn.params:
            return functions.run(eqn.params["kernel"], *operands)
        case Kind.FUNCTION:
            kernel = Kernel(coverage.OPERATORS[eqn.primitive])
            return functions.run(kernel, *(x.astype(dtype) for x in operands))
        case Kind.SUM:
            return [steps.rounded_sum(_sum(eqn, operands), dtype)]
        case Kind.EXTREME:  # Which zero it picks depends on the order.
            return list(map(steps.one_zero, jaxprs.bind(eqn, operands)))
        case Kind.EXACT:
            results = jaxprs.bind(eqn, list(map(steps.one_nan, operands)))
            return [steps.flushed(y) if is_float(y.dtype) else y for y in results]
    return _SPECIAL[eqn.primitive.name](eqn, *operands)


def _sum(eqn: JaxprEqn, operands: Sequence[Array]) -> Array:
    terms, params = [x for x in operands if is_float(x.dtype)], eqn.params

    def add(*parts: Array) -> Array:
        if eqn.primitive.name in ("ascend_sum", "reduce_sum") and not params.get("out_sharding"):
            return limbs.along(params["axes"], *parts)
        rest = iter(parts)
        return widening.run(eqn, [next(rest) if is_float(x.dtype) else x for x in operands])[0]

    most, names = (
        terms[-1].size + 1,
        [a for a in params.get("axes", ()) if not isinstance(a, numbers.Integral)],
    )
    if "axes" in params:
        most = math.prod(
            lax.axis_size(a) if a in names else terms[0].shape[a] for a in params["axes"]
        )
    return limbs.linear(add, terms, most, jnp.finfo(terms[0].dtype).nmant + 1, names)


def _sum_behind(program: Graph, cast: JaxprEqn) -> JaxprEqn | None:
    """The sum that this casts back to the 16 bits of its terms, if it does so.

    `jnp.sum` adds such terms in float32 and casts the total, which would round twice.
    """

    def source(atom: Atom, through: Collection[str]) -> JaxprEqn | None:
        eqn = program.source.get(atom) if isinstance(atom, Var) else None
        return source(eqn.invars[-1], through) if eqn and eqn.primitive.name in through else eqn

    narrow, moves = cast.params.get("new_dtype"), digests.COPIES | _RESHAPING
    if cast.primitive is not lax.convert_element_type_p or str(narrow) not in coverage.SERVED[1:]:
        return None
    total = source(cast.invars[0], moves)
    if not total or total.primitive.name not in ("reduce_sum", "ascend_sum"):
        return None
    widened = source(total.invars[0], moves | {"select_n"})
    sizes = {math.prod(graph.shape_of(eqn.outvars[0])) for eqn in (cast, total)}
    casts = widened is not None and widened.primitive is lax.convert_element_type_p
    fits = casts and widened and graph.type_of(widened.invars[0]).dtype == narrow
    return total if fits and len(sizes) == 1 else None


def _factor(eqn: JaxprEqn, x: Array) -> Array:
    """An operand of a product. JAX casts an integer one to the type of the result."""
    return x if is_float(x.dtype) else _from_integer(x, graph.type_of(eqn.outvars[0]).dtype)


def _from_integer(n: Array, dtype: Any) -> Array:
    if n.dtype.itemsize < 8:
        return steps.rounded(steps.wide(n), dtype)
    low = n & 0xFFFFFFFF
    return steps.rounded(steps.sum_to_odd(steps.wide(n - low), steps.wide(low)), dtype)


def _dot(eqn: JaxprEqn, a: Array, b: Array) -> Sequence[Array]:
    aval, a, b = graph.type_of(eqn.outvars[0]), _factor(eqn, a), _factor(eqn, b)
    run = functools.partial(dots.dot, dimensions=eqn.params["dimension_numbers"], dtype=aval.dtype)
    if any(any(jax.typeof(x).sharding.spec) for x in (a, b)) or any(aval.sharding.spec):
        return [jax.sharding.auto_axes(run, out_sharding=aval.sharding)(a, b)]
    return [run(a, b)]


def _convolution(eqn: JaxprEqn, a: Array, b: Array) -> Sequence[Array]:
    def multiply(a: Array, b: Array) -> Array:
        return widening.run(eqn, [steps.wide(a), steps.wide(b)])[0]

    a, b = _factor(eqn, a), _factor(eqn, b)
    most = b.size // max(b.shape[eqn.params["dimension_numbers"].rhs_spec[0]], 1)
    finite = jnp.isfinite(a).all() & jnp.isfinite(b).all()
    total = limbs.with_specials(
        limbs.bilinear(multiply, a, b, most), finite, lambda: multiply(a, b)
    )
    return [steps.rounded_sum(total, graph.type_of(eqn.outvars[0]).dtype)]


def _cast(eqn: JaxprEqn, x: Array) -> Sequence[Array]:
    dtype = eqn.params["new_dtype"]
    if not is_float(dtype):
        return jaxprs.bind(eqn, [x])
    if not is_float(x.dtype):
        return [x.astype(dtype) if dtype == np.float64 else _from_integer(x, dtype)]
    widens = dtype == x.dtype or dtype.itemsize > x.dtype.itemsize
    return [x.astype(dtype) if widens else steps.rounded(steps.wide(x), dtype)]


def _iota(eqn: JaxprEqn) -> Sequence[Array]:
    (counts,) = jaxprs.bind(eqn.replace(params=eqn.params | {"dtype": np.dtype("int32")}), [])
    return [steps.rounded(steps.wide(counts), eqn.params["dtype"])]


def _scatter(eqn: JaxprEqn, base: Array, indices: Array, updates: Array) -> Sequence[Array]:
    """Of several updates to one element, the last wins."""
    if eqn.params["unique_indices"] or not updates.size:
        return jaxprs.bind(eqn, [base, indices, updates])
    order = jnp.arange(updates.size, dtype=np.int32).reshape(updates.shape)
    where = indices, order, eqn.params["dimension_numbers"]
    last = lax.scatter_max(jnp.full_like(base, -1, np.int32), *where, mode=eqn.params["mode"])
    return [jnp.where(last < 0, base, updates.ravel()[last])]


def _pooling_slope(eqn: JaxprEqn, source: Array, x: Array) -> Sequence[Array]:
    """Overlapping windows may pick one element, whose cotangents are then summed.

    The limbs are short enough for float32, as jax 0.10 cannot lower this in float64 with x64 off.
    """

    def add(part: Array) -> Array:
        return steps.wide(jaxprs.bind(eqn, [each.astype(np.float32) for each in (part, x)])[0])

    most, precision = math.prod(eqn.params["window_dimensions"]), jnp.finfo(x.dtype).nmant + 1
    total = limbs.linear(add, [source], most, precision, exact_bits=24)
    return [steps.rounded_sum(total, x.dtype)]


_SPECIAL: dict[str, Any] = {
    "bitcast_convert_type": lambda eqn, x: jaxprs.bind(
        eqn, [steps.one_nan(x) if is_float(x.dtype) else x]
    ),
    "conv_general_dilated": _convolution,
    "convert_element_type": _cast,
    "dot_general": _dot,
    "iota": _iota,
    "scatter": _scatter,
    "select_and_scatter_add": _pooling_slope,
    "sort": lambda eqn, *xs: jaxprs.bind(eqn.replace(params=eqn.params | {"is_stable": True}), xs),
}
