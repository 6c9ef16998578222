"""Computes a slice of a large intermediate from slices of what it is made of."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom, Read
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_elementwise, reduced_axes, shape_of

# For each operand, its axis that runs along one of the result's; None if it has none.
_Axes = list[int | None]


def _operand_axes(eqn: JaxprEqn, axis: int) -> _Axes | None:
    """How a slice along `axis` of the result passes to the operands; None if it cannot."""
    name, params, shape = eqn.primitive.name, eqn.params, shape_of(eqn.outvars[0])
    shapes = list(map(shape_of, eqn.invars))
    if is_elementwise(eqn) or name in ("iota", "optimization_barrier"):
        whole = name != "optimization_barrier" or len(set(shapes)) == 1
        return [axis if own[axis:] and own[axis] > 1 else None for own in shapes] if whole else None
    if name == "concatenate":
        return None if axis == params["dimension"] else [axis] * len(shapes)
    if name == "transpose":
        return [int(params["permutation"][axis])]
    if name == "broadcast_in_dim":
        places = dict(zip(params["broadcast_dimensions"], range(len(shapes[0])), strict=True))
        return [places[axis] if axis in places and shapes[0][places[axis]] > 1 else None]
    if (
        kinds.has(eqn, Kind.RESHAPE)
        and params.get("dimensions" if name == "reshape" else "") is None
    ):
        # The two axes must have as many elements before them.
        before = math.prod(shape[:axis])
        found = (i for i, n in enumerate(shapes[0]) if n > 1 and math.prod(shapes[0][:i]) == before)
        return [i] if (i := next(found, None)) is not None else None
    if (reduced := reduced_axes(eqn)) is not None:
        kept = [i for i in range(len(shapes[0])) if i not in reduced]
        return [kept[axis] if own else None for own in shapes]
    return None


class Slicer:
    """Slices of a program's variables. Those that `is_held` picks are there whole."""

    def __init__(self, program: Program, is_held: Callable[[Var], bool]) -> None:
        self._source, self._is_held = program.source, is_held
        self.most_parts: Callable[..., int] = functools.cache(self._most_parts)

    def _most_parts(self, var: Atom, axis: int) -> int:
        """The number of equal parts along `axis` that can each be computed alone."""
        length = shape_of(var)[axis]
        if not isinstance(var, Var) or self._is_held(var):
            return length
        eqn = self._source[var]
        if (axes := _operand_axes(eqn, axis)) is None:
            return 1
        pairs = zip(eqn.invars, axes, strict=True)
        return math.gcd(length, *(self.most_parts(x, i) for x, i in pairs if i is not None))

    def __call__(
        self, read: Read, wanted: Sequence[Atom], axis: int, parts: int, first: Any, count: int
    ) -> list[Any]:
        """For each wanted variable, `count` of its `parts` parts, from part number `first` on."""

        @functools.cache
        def results(eqn: JaxprEqn, axis: int) -> Sequence[Any]:
            operands = list(map(sliced, eqn.invars, _operand_axes(eqn, axis) or ()))
            shape = list(shape_of(eqn.outvars[0]))
            unit, shape[axis] = shape[axis] // parts, shape[axis] // parts * count
            resized = {key: tuple(shape) for key in ("shape", "new_sizes") if key in eqn.params}
            part = eqn.replace(params=eqn.params | resized)
            if eqn.primitive is not lax.iota_p or eqn.params["dimension"] != axis:
                return jaxprs.bind(part, operands)
            # It counts in integers, so that a float is rounded only once.
            (counts,) = jaxprs.bind(part.replace(params=part.params | {"dtype": first.dtype}), [])
            return [(counts + first * np.asarray(unit, first.dtype)).astype(eqn.params["dtype"])]

        def sliced(var: Atom, axis: int | None) -> Any:
            if axis is None:
                return read(var)
            if isinstance(var, Var) and not self._is_held(var):
                eqn = self._source[var]
                return results(eqn, axis)[eqn.outvars.index(var)]
            unit = shape_of(var)[axis] // parts
            start = first * np.asarray(unit, first.dtype)
            return lax.dynamic_slice_in_dim(
                read(var), start, count * unit, axis, allow_negative_indices=False
            )

        return [sliced(var, axis) for var in wanted]
