"""The rewrite that gives each equation its one result."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._core import promotion
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom, Read
from jax_ascend_ops._programs.ir import flattening, source_lines, widening
from jax_ascend_ops._programs.ir.program import Program, type_of
from jax_ascend_ops._programs.ir.rewriting import Descent
from jax_ascend_ops._programs.ir.widening import is_inexact
from jax_ascend_ops._programs.reproducible import (
    coverage,
    dots,
    functions,
    limbs,
    narrow_sums,
    steps,
)
from jax_ascend_ops._programs.reproducible.coverage import Treatment, treatment_of

_FLUSHING = Treatment.ARITHMETIC, Treatment.FUNCTION, Treatment.SUM


def fixed(closed: Any, _: Any = None) -> Callable[..., list[Any]]:
    """A jaxpr that no transformation will follow, as a function with one result."""
    program = flattening.flatten(closed, flattening.is_mere_call).pruned()
    descent = Descent(fixed, _is_replaced, lambda eqn: treatment_of(eqn) is Treatment.ENTERED)
    own = {
        eqn: functools.partial(_step, program, eqn) for eqn in filter(_is_replaced, program.eqns)
    }
    own |= {e: functools.partial(_as_on_a_cpu, e) for e in filter(_asks_platform, program.eqns)}
    return functools.partial(program, steps=descent.steps(program) | own)


def _is_replaced(eqn: JaxprEqn) -> bool:
    return _asks_platform(eqn) or treatment_of(eqn) not in (Treatment.UNCHANGED, Treatment.ENTERED)


def _asks_platform(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == "platform_index" or bool(eqn.params.get("branches_platforms"))


def _as_on_a_cpu(eqn: JaxprEqn, read: Read) -> Sequence[Any]:
    """Every device takes the branch of `lax.platform_dependent` that a CPU would."""
    platforms = eqn.params.get("branches_platforms") or eqn.params["platforms"]
    index = next((i for i, names in enumerate(platforms) if not names or "cpu" in names), None)
    if index is None:
        line = source_lines.line_of(eqn.source_info.traceback)
        raise ValueError(
            f"reproducible cannot fix `platform_dependent` at {line}; give it a `cpu` or a "
            "`default` branch, which every device will take"
        )
    if not eqn.invars:
        return [np.int32(index)]
    return fixed(eqn.params["branches"][index])(*map(read, eqn.invars[1:]))


def _step(program: Program, eqn: JaxprEqn, read: Read) -> Sequence[Array]:
    def operand(atom: Atom) -> Array:
        x = lax.convert_element_type(read(atom), type_of(atom).dtype)
        source = program.source_of(atom)
        clean = source is not None and treatment_of(source) in _FLUSHING
        # A sum flushes its terms as it reads them.
        keeps = (
            eqn.primitive.name in ("bitcast_convert_type", "scatter")
            or treatment_of(eqn) is Treatment.SUM
        )
        if clean or keeps or not is_inexact(x.dtype):
            return x
        return steps.flushed(x)

    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        if chain := narrow_sums.behind(program, eqn):
            exact = _sum(chain[0], list(map(operand, chain[0].invars)))
            total = steps.rounded_sum(exact, type_of(eqn.outvars[0]).dtype)
            results: Sequence[Array] = [narrow_sums.moved(total, chain[1:])]
        else:
            results = _results(eqn, list(map(operand, eqn.invars)))
    weak = (type_of(var).weak_type for var in eqn.outvars)
    return [promotion.weakened(y) if w else y for y, w in zip(results, weak, strict=True)]


def _results(eqn: JaxprEqn, operands: Sequence[Array]) -> Sequence[Array]:
    dtype = type_of(eqn.outvars[0]).dtype
    match treatment_of(eqn):
        case Treatment.ARITHMETIC:
            arithmetic = steps.ARITHMETIC[eqn.primitive.name]
            return [arithmetic(*(x.astype(dtype) for x in operands), **eqn.params)]
        case Treatment.FUNCTION if "kernel" in eqn.params:
            return functions.run(eqn.params["kernel"], *operands)
        case Treatment.FUNCTION:
            kernel = Kernel(coverage.OPERATORS[eqn.primitive])
            return functions.run(kernel, *(x.astype(dtype) for x in operands))
        case Treatment.SUM:
            return [steps.rounded_sum(_sum(eqn, operands), dtype)]
        case Treatment.EXTREME:  # Which zero it picks depends on the order.
            return list(map(steps.one_zero, jaxprs.bind(eqn, operands)))
        case Treatment.EXACT:
            return _exact(eqn, *operands)
    return _SPECIAL[eqn.primitive.name](eqn, *operands)


def _exact(eqn: JaxprEqn, *operands: Array) -> Sequence[Array]:
    results = jaxprs.bind(eqn, list(map(steps.one_nan, operands)))
    return [steps.flushed(y) if is_inexact(y.dtype) else y for y in results]


def _stable(eqn: JaxprEqn) -> JaxprEqn:
    """The same step, which keeps equal elements in their order. An older `top_k` always does."""
    return eqn.replace(params=eqn.params | {key: True for key in eqn.params if key == "is_stable"})


def _zeros(eqn: JaxprEqn) -> Sequence[Array]:
    (y,) = jaxprs.bind(eqn, [])
    return [y if jax.dtypes.issubdtype(y.dtype, jax.dtypes.extended) else jnp.zeros_like(y)]


def _sum(eqn: JaxprEqn, operands: Sequence[Array]) -> Array:
    terms, params = [x for x in operands if is_inexact(x.dtype)], eqn.params

    def add(*parts: Array) -> Array:
        if eqn.primitive.name in ("ascend_sum", "reduce_sum") and not params.get("out_sharding"):
            return limbs.along(params["axes"], *parts)
        rest = iter(parts)
        return widening.run(eqn, [next(rest) if is_inexact(x.dtype) else x for x in operands])[0]

    most, names = (
        terms[-1].size + 1,
        [a for a in params.get("axes", ()) if not isinstance(a, numbers.Integral)],
    )
    if "axes" in params:
        most = math.prod(
            lax.axis_size(a) if a in names else terms[0].shape[a] for a in params["axes"]
        )
    return limbs.linear(add, terms, most, jnp.finfo(terms[0].dtype).nmant + 1, names)


def _factor(eqn: JaxprEqn, x: Array) -> Array:
    """An operand of a product. JAX casts an integer one to the type of the result."""
    return x if is_inexact(x.dtype) else _from_integer(x, type_of(eqn.outvars[0]).dtype)


def _from_integer(n: Array, dtype: Any) -> Array:
    if n.dtype.itemsize < 8:
        return steps.rounded(steps.wide(n), dtype)
    low = n & 0xFFFFFFFF
    return steps.rounded(steps.sum_to_odd(steps.wide(n - low), steps.wide(low)), dtype)


def _dot(eqn: JaxprEqn, a: Array, b: Array) -> Sequence[Array]:
    aval, a, b = type_of(eqn.outvars[0]), _factor(eqn, a), _factor(eqn, b)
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
    return [steps.rounded_sum(total, type_of(eqn.outvars[0]).dtype)]


def _cast(eqn: JaxprEqn, x: Array) -> Sequence[Array]:
    dtype = eqn.params["new_dtype"]
    if not is_inexact(dtype):
        return jaxprs.bind(eqn, [x])
    if not is_inexact(x.dtype):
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
        eqn, [steps.one_nan(x) if is_inexact(x.dtype) else x]
    ),
    "conv_general_dilated": _convolution,
    "convert_element_type": _cast,
    "dot_general": _dot,
    "empty": _zeros,
    "iota": _iota,
    "scatter": _scatter,
    "select_and_scatter_add": _pooling_slope,
    "sort": lambda eqn, *xs: jaxprs.bind(_stable(eqn), xs),
    "top_k": lambda eqn, x: _exact(_stable(eqn), x),
}
