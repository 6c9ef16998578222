"""The rewrite that gives each equation its one result."""

import dataclasses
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
from jax_ascend_ops._programs.ir import (
    flattening,
    kinds,
    libraries,
    source_lines,
    tracing,
    widening,
)
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, type_of
from jax_ascend_ops._programs.ir.rewriting import Descent
from jax_ascend_ops._programs.ir.widening import is_inexact
from jax_ascend_ops._programs.reproducible import (
    convolutions,
    coverage,
    decompositions,
    dots,
    functions,
    limbs,
    narrow_sums,
    steps,
    totals,
)
from jax_ascend_ops._programs.reproducible.coverage import Treatment

_FLUSHING = Treatment.ARITHMETIC, Treatment.FUNCTION, Treatment.SUM
_KEPT = Treatment.UNCHANGED, Treatment.ENTERED


@dataclasses.dataclass(frozen=True)
class Fixing:
    """Makes a jaxpr that no transformation will follow into a function with one result.

    Attributes:
      allowed: The names of what may stay as it is.
      on_one_cpu: Whether it is lowered for one. That changes its speed, and none of its bits.
    """

    allowed: frozenset[str]
    on_one_cpu: bool

    def __call__(self, closed: Any, _: Any = None) -> Callable[..., list[Any]]:
        program = dots.fold_transposes(flattening.flatten(closed, flattening.is_mere_call)).pruned()
        treatment = functools.cache(lambda eqn: coverage.treatment_of(eqn, self.allowed))

        def is_replaced(eqn: JaxprEqn) -> bool:
            return _asks_platform(eqn) or treatment(eqn) not in _KEPT

        descent = Descent(self, is_replaced, lambda eqn: treatment(eqn) is Treatment.ENTERED)
        own = {
            eqn: functools.partial(self._step, program, treatment, eqn)
            for eqn in filter(is_replaced, program.eqns)
        }
        return functools.partial(program, steps=descent.steps(program) | own)

    def _step(
        self,
        program: Program,
        treatment: Callable[[JaxprEqn], Treatment],
        eqn: JaxprEqn,
        read: Read,
    ) -> Sequence[Array]:
        if _asks_platform(eqn):
            return self._as_on_a_cpu(eqn, read)
        if treatment(eqn) is Treatment.DEFINED:
            return self(libraries.definition(eqn))(*map(read, eqn.invars))
        # These keep their operands' bits, or flush them as they read them.
        keeps = treatment(eqn) in (Treatment.SUM, Treatment.DECOMPOSED)
        keeps |= eqn.primitive.name in ("bitcast_convert_type", "scatter")
        keeps |= kinds.has(eqn, Kind.BILINEAR)

        def operand(atom: Atom) -> Array:
            x = lax.convert_element_type(read(atom), type_of(atom).dtype)
            source = program.source_of(atom)
            clean = source is not None and treatment(source) in _FLUSHING
            return x if clean or keeps or not is_inexact(x.dtype) else steps.flushed(x)

        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
            if chain := narrow_sums.behind(program, eqn):
                terms = list(map(operand, chain[0].invars))
                total = _sum(chain[0], terms, type_of(eqn.outvars[0]).dtype)
                results: Sequence[Array] = [narrow_sums.moved(total, chain[1:])]
            else:
                results = self._results(eqn, treatment(eqn), list(map(operand, eqn.invars)))
        weak = (type_of(var).weak_type for var in eqn.outvars)
        return [promotion.weakened(y) if w else y for y, w in zip(results, weak, strict=True)]

    def _results(
        self, eqn: JaxprEqn, treatment: Treatment, operands: Sequence[Array]
    ) -> Sequence[Array]:
        dtype = type_of(eqn.outvars[0]).dtype
        match treatment:
            case Treatment.ARITHMETIC:
                arithmetic = steps.ARITHMETIC[eqn.primitive.name]
                return [arithmetic(*(x.astype(dtype) for x in operands), **eqn.params)]
            case Treatment.FUNCTION if "kernel" in eqn.params:
                return functions.run(eqn.params["kernel"], *operands)
            case Treatment.FUNCTION:
                kernel = Kernel(coverage.OPERATORS[eqn.primitive])
                return functions.run(kernel, *(x.astype(dtype) for x in operands))
            case Treatment.SUM:
                return [_sum(eqn, operands, dtype)]
            case Treatment.EXTREME:  # Which zero it picks depends on the order.
                return list(map(steps.one_zero, jaxprs.bind(eqn, operands)))
            case Treatment.EXACT:
                return _exact(eqn, *operands)
            case Treatment.DECOMPOSED if decomposition := decompositions.of(eqn):
                with jax.numpy_rank_promotion("allow"):
                    algorithm = functools.partial(decomposition, eqn)
                    body = tracing.jaxpr_of(algorithm, map(jax.typeof, operands))
                return dataclasses.replace(self, allowed=frozenset())(body)(*operands)
        if kinds.has(eqn, Kind.BILINEAR):
            return [_product(eqn, self.on_one_cpu, *operands)]
        return _SPECIAL[eqn.primitive.name](eqn, *operands)

    def _as_on_a_cpu(self, eqn: JaxprEqn, read: Read) -> Sequence[Any]:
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
        return self(eqn.params["branches"][index])(*map(read, eqn.invars[1:]))


def _asks_platform(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == "platform_index" or bool(eqn.params.get("branches_platforms"))


def _exact(eqn: JaxprEqn, *operands: Array) -> Sequence[Array]:
    results = jaxprs.bind(eqn, list(map(steps.one_nan, operands)))
    return [steps.flushed(y) if is_inexact(y.dtype) else y for y in results]


def _stable(eqn: JaxprEqn) -> JaxprEqn:
    """The same step, which keeps equal elements in their order. An older `top_k` always does."""
    return eqn.replace(params=eqn.params | {key: True for key in eqn.params if key == "is_stable"})


def _zeros(eqn: JaxprEqn) -> Sequence[Array]:
    (y,) = jaxprs.bind(eqn, [])
    return [y if jax.dtypes.issubdtype(y.dtype, jax.dtypes.extended) else jnp.zeros_like(y)]


def _sum(eqn: JaxprEqn, operands: Sequence[Array], dtype: Any) -> Array:
    terms, params = [x for x in operands if is_inexact(x.dtype)], eqn.params
    if kinds.has(eqn, Kind.REDUCTION):
        axes, precision = tuple(params["axes"]), jnp.finfo(terms[0].dtype).nmant + 1
        return steps.on_any_mesh(
            lambda x: totals.along(x, axes, precision, dtype), type_of(eqn.outvars[0]), *terms
        )

    def add(*parts: Array) -> Array:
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
    return steps.rounded_sum(limbs.linear(add, terms, most, names), dtype)


def _factor(eqn: JaxprEqn, x: Array) -> Array:
    """An operand of a product. JAX casts an integer one to the type of the result."""
    return x if is_inexact(x.dtype) else _from_integer(x, type_of(eqn.outvars[0]).dtype)


def _from_integer(n: Array, dtype: Any) -> Array:
    if n.dtype.itemsize < 8:
        return steps.rounded(steps.wide(n), dtype)
    low = n & 0xFFFFFFFF
    return steps.rounded(steps.sum_to_odd(steps.wide(n - low), steps.wide(low)), dtype)


def _product(eqn: JaxprEqn, on_one_cpu: bool, a: Array, b: Array) -> Array:
    aval, a, b = type_of(eqn.outvars[0]), _factor(eqn, a), _factor(eqn, b)

    def run(a: Array, b: Array) -> Array:
        if eqn.primitive is lax.conv_general_dilated_p:
            return convolutions.convolve(a, b, aval, eqn.params, on_one_cpu)
        return dots.dot(a, b, eqn.params["dimension_numbers"], aval.dtype, on_one_cpu)

    return steps.on_any_mesh(run, aval, a, b)


def _cast(eqn: JaxprEqn, x: Array) -> Sequence[Array]:
    dtype = eqn.params["new_dtype"]
    if not is_inexact(dtype):
        return jaxprs.bind(eqn, [x])
    if not is_inexact(x.dtype):
        return [x.astype(dtype) if dtype == np.float64 else _from_integer(x, dtype)]
    x = steps.flushed(x.astype(np.float32)) if x.dtype.itemsize == 1 else x
    widens = dtype == x.dtype or dtype.itemsize > x.dtype.itemsize
    return [x.astype(dtype) if widens else steps.rounded(steps.wide(x), dtype)]


def _iota(eqn: JaxprEqn) -> Sequence[Array]:
    (counts,) = jaxprs.bind(eqn.replace(params=eqn.params | {"dtype": np.dtype("int32")}), [])
    return [steps.rounded(steps.wide(counts), eqn.params["dtype"])]


def _scatter(eqn: JaxprEqn, base: Array, indices: Array, updates: Array) -> Sequence[Array]:
    """Of several updates to one element, the last wins."""
    if eqn.params["unique_indices"] or not updates.size:
        return jaxprs.bind(eqn, [base, indices, updates])

    def updated(base: Array, indices: Array, updates: Array) -> Array:
        order = jnp.arange(updates.size, dtype=np.int32).reshape(updates.shape)
        where = indices, order, eqn.params["dimension_numbers"]
        last = lax.scatter_max(jnp.full_like(base, -1, np.int32), *where, mode=eqn.params["mode"])
        return jnp.where(last < 0, base, updates.ravel()[last])

    return [steps.on_any_mesh(updated, type_of(eqn.outvars[0]), base, indices, updates)]


def _pooling_slope(eqn: JaxprEqn, source: Array, x: Array) -> Sequence[Array]:
    """Overlapping windows may pick one element, whose cotangents are then summed.

    The limbs are short enough for float32, as jax 0.10 cannot lower this in float64 with x64 off.
    """

    def add(part: Array) -> Array:
        return steps.wide(jaxprs.bind(eqn, [each.astype(np.float32) for each in (part, x)])[0])

    total = limbs.linear(add, [source], math.prod(eqn.params["window_dimensions"]), exact_bits=24)
    return [steps.rounded_sum(total, x.dtype)]


_SPECIAL: dict[str, Any] = {
    "bitcast_convert_type": lambda eqn, x: jaxprs.bind(
        eqn, [steps.one_nan(x) if is_inexact(x.dtype) else x]
    ),
    "convert_element_type": _cast,
    "empty": _zeros,
    "iota": _iota,
    "scatter": _scatter,
    "select_and_scatter_add": _pooling_slope,
    "sort": lambda eqn, *xs: jaxprs.bind(_stable(eqn), xs),
    "top_k": lambda eqn, x: _exact(_stable(eqn), x),
}
