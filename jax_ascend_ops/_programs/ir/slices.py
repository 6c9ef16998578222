"""The ways in which one step can be cut into blocks, and the step on one block."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import (
    is_elementwise,
    is_real,
    reduced_axes,
    shape_of,
    type_of,
    variables,
)

_Axes = Sequence[int | None]
# For each primitive that works along one axis, the parameter that names it.
_WORKS_ALONG = {"concatenate": "dimension", "sort": "dimension"} | dict.fromkeys(
    ("cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum", "split"), "axis"
)


class Cut(NamedTuple):
    """The axis along which each operand is cut, or None if it is read whole, and the results' axis.

    If that is None, the cut runs across the results: each block has a share in all their elements.
    """

    operands: tuple[int | None, ...]
    result: int | None

    def parts(self, eqn: JaxprEqn) -> int:
        """The greatest number of equal parts that it allows."""
        pairs = zip([*eqn.invars, eqn.outvars[0]], [*self.operands, self.result], strict=True)
        return math.gcd(*(shape_of(x)[axis] for x, axis in pairs if axis is not None))


@dataclasses.dataclass(frozen=True)
class Block:
    """`count` of an axis's `parts` equal parts, from part number `first` on."""

    parts: int
    first: Any
    count: int

    def start(self, length: int) -> Any:
        return self.first * np.asarray(length // self.parts, self.first.dtype)

    def size(self, length: int) -> int:
        return length // self.parts * self.count

    def of(self, x: Any, axis: int) -> Array:
        start, size = self.start(x.shape[axis]), self.size(x.shape[axis])
        return lax.dynamic_slice_in_dim(x, start, size, axis, allow_negative_indices=False)


def cuts(eqn: JaxprEqn) -> list[Cut]:
    """Those along the results' axes come first."""
    along = (cut_along(eqn, axis) for axis in range(len(shape_of(eqn.outvars[0]))))
    return [*filter(None, along), *(Cut(tuple(axes), None) for axes in _across(eqn))]


def cut_along(eqn: JaxprEqn, axis: int) -> Cut | None:
    axes = _operand_axes(eqn, axis)
    return None if axes is None else Cut(tuple(axes), axis)


def _operand_axes(eqn: JaxprEqn, axis: int) -> _Axes | None:
    name, params, shape = eqn.primitive.name, eqn.params, shape_of(eqn.outvars[0])
    shapes = list(map(shape_of, eqn.invars))
    if is_elementwise(eqn) or name in ("iota", "name", "optimization_barrier"):
        whole = name != "optimization_barrier" or len(set(shapes)) == 1
        return [axis if own[axis:] and own[axis] > 1 else None for own in shapes] if whole else None
    if name in _WORKS_ALONG:
        return None if axis == params[_WORKS_ALONG[name]] else [axis] * len(shapes)
    if name in ("dynamic_slice", "pad", "rev", "slice", "top_k"):
        return [axis, *[None] * len(shapes[1:])] if _leaves_alone(eqn, axis) else None
    if name == "transpose":
        return [int(params["permutation"][axis])]
    if name == "broadcast_in_dim":
        places = dict(zip(params["broadcast_dimensions"], range(len(shapes[0])), strict=True))
        return [places[axis] if axis in places and shapes[0][places[axis]] > 1 else None]
    if kinds.has(eqn, Kind.RESHAPE) and (name != "reshape" or params["dimensions"] is None):
        # The two axes must have as many elements before them.
        before = math.prod(shape[:axis])
        found = (i for i, n in enumerate(shapes[0]) if n > 1 and math.prod(shapes[0][:i]) == before)
        return [i] if (i := next(found, None)) is not None else None
    if name == "dot_general":
        summed, batch = params["dimension_numbers"]
        left, right = (_others(len(shapes[i]), [*summed[i], *batch[i]]) for i in range(2))
        free = [(i, None) for i in left], [(None, i) for i in right]
        return [*zip(*batch, strict=True), *free[0], *free[1]][axis]
    if (reduced := reduced_axes(eqn)) is not None:
        return [_others(len(shapes[0]), reduced)[axis] if own else None for own in shapes]
    if name == "gather":
        return _of_gather(params["dimension_numbers"], len(shape), axis)
    return _of_scatter(eqn, axis) if name == "scatter-add" else None


def _others(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def _leaves_alone(eqn: JaxprEqn, axis: int) -> bool:
    shape, params = shape_of(eqn.invars[0]), eqn.params
    if eqn.primitive is lax.pad_p:
        return not any(params["padding_config"][axis])
    if eqn.primitive is lax.top_k_p:
        return axis != params.get("axis", -1) % len(shape)
    return (
        axis not in params.get("dimensions", ()) and shape_of(eqn.outvars[0])[axis] == shape[axis]
    )


def _of_gather(numbers: Any, rank: int, axis: int) -> _Axes | None:
    if axis in numbers.offset_dims:
        return None
    index = _others(rank, numbers.offset_dims).index(axis)
    batch = zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    return [dict(batch).get(index), index]


def _of_scatter(eqn: JaxprEqn, axis: int) -> _Axes | None:
    """Along an axis that is indexed, each block takes all updates, and drops those of others."""
    numbers, updates = eqn.params["dimension_numbers"], shape_of(eqn.invars[2])
    if axis in numbers.operand_batching_dims:
        index = numbers.scatter_indices_batching_dims[numbers.operand_batching_dims.index(axis)]
        return [axis, index, _others(len(updates), numbers.update_window_dims)[index]]
    drops = eqn.params["mode"] is not lax.GatherScatterMode.CLIP and not numbers.update_window_dims
    indexed = axis in numbers.scatter_dims_to_operand_dims and _can_be_shifted(eqn)
    return [axis, None, None] if drops and indexed else None


def _can_be_shifted(eqn: JaxprEqn) -> bool:
    """Whether its indices can go below zero, and are few enough for every block to read them."""
    shape, indices = shape_of(eqn.invars[0]), type_of(eqn.invars[1])
    return indices.dtype in (np.int32, np.int64) and math.prod(indices.shape[:-1]) <= max(shape)


def _across(eqn: JaxprEqn) -> Iterator[_Axes]:
    if eqn.primitive is lax.dot_general_p:
        yield from zip(*eqn.params["dimension_numbers"][0], strict=True)
    elif (reduced := reduced_axes(eqn)) and not _starts_only_once(eqn):
        for axis in sorted(reduced):
            yield [axis if shape_of(x) else None for x in eqn.invars]
    elif eqn.primitive is lax.gather_p:
        numbers = eqn.params["dimension_numbers"]
        if not numbers.offset_dims and _can_be_shifted(eqn):
            yield from ([axis, None] for axis in numbers.start_index_map)


def _starts_only_once(eqn: JaxprEqn) -> bool:
    """Whether it is `lax.reduce` with initial values that must not be applied for each block."""
    initial = [x for x in eqn.invars if not shape_of(x)]
    if not initial or variables(initial):
        return bool(initial)
    values = [np.asarray(cast(Literal, x).val, type_of(x).dtype) for x in initial]
    with jax.core.eval_context():
        twice = jaxprs.evaluate(eqn.params["jaxpr"], values * 2)
        return not all(map(np.array_equal, twice, values))


def along(eqn: JaxprEqn, cut: Cut, block: Block, operands: Sequence[Any]) -> Sequence[Any]:
    """One block of the results, from the operands' blocks."""
    axis, params = cast(int, cut.result), dict(eqn.params)
    length = shape_of(eqn.outvars[0])[axis]
    for key in "limit_indices", "new_sizes", "shape", "slice_sizes":
        if key in params and eqn.primitive is not lax.gather_p:
            params[key] = (*params[key][:axis], block.size(length), *params[key][axis + 1 :])
    if eqn.primitive is lax.iota_p and params["dimension"] == axis:
        # It counts in integers, so that a float is rounded only once.
        (counts,) = jaxprs.bind(eqn.replace(params=params | {"dtype": block.first.dtype}), [])
        return [(counts + block.start(length)).astype(params["dtype"])]
    if eqn.primitive is lax.scatter_add_p and cut.operands[1] is None:
        place = params["dimension_numbers"].scatter_dims_to_operand_dims.index(axis)
        operands = [operands[0], _shifted(operands[1], place, block.start(length)), operands[2]]
        params["mode"] = lax.GatherScatterMode.FILL_OR_DROP
    return jaxprs.bind(eqn.replace(params=params), operands)


def across(eqn: JaxprEqn, cut: Cut, block: Block, operands: Sequence[Any]) -> Sequence[Any]:
    """One block's share in the results.

    A search gives its extreme first, and a gather first says which elements lie in this block.
    """
    axis, result = cast(int, cut.operands[0]), type_of(eqn.outvars[0])
    length = shape_of(eqn.invars[0])[axis]
    if eqn.primitive is lax.gather_p:
        place = eqn.params["dimension_numbers"].start_index_map.index(axis)
        start, indices = block.start(length), operands[1]
        row = jnp.clip(indices[..., place], 0, length - 1) - start.astype(indices.dtype)
        found = jaxprs.bind(eqn, [operands[0], _shifted(indices, place, start)])
        return [(row >= 0) & (row < block.size(length)), *found]
    if eqn.primitive in (lax.argmax_p, lax.argmin_p):
        extreme = jnp.max if eqn.primitive is lax.argmax_p else jnp.min
        (found,) = jaxprs.bind(eqn, operands)
        return [extreme(operands[0], axis), found + block.start(length).astype(result.dtype)]
    rounds = kinds.has(eqn, Kind.SUM | Kind.PRODUCT | Kind.BILINEAR) and is_real(eqn.outvars[0])
    if rounds and result.dtype.itemsize < 4:  # A share must not be rounded to a narrow type.
        params = eqn.params | ({"preferred_element_type": None} if operands[1:] else {})
        return jaxprs.bind(eqn.replace(params=params), [x.astype(np.float32) for x in operands])
    return jaxprs.bind(eqn, operands)


def _shifted(indices: Any, place: int, start: Any) -> Array:
    """The index vectors, with one component counted from `start`."""
    unit = np.eye(indices.shape[-1], dtype=indices.dtype)[place]
    return indices - lax.expand_dims(start.astype(indices.dtype) * unit, range(indices.ndim - 1))
