"""A digest of the operations that a program's results depend on, which ignores their spelling."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import flattening, kinds, libraries, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import shape_of, type_of

_COMMUTATIVE = frozenset({"add", "mul", "max", "min", "and", "or", "xor", "eq", "ne"})
_SAME = {"add_any": "add", "ascend_sum": "reduce_sum", "squeeze": "reshape"}
# Parameters that change no value here, or that only restate the operands' and results' types.
_IGNORED = """accuracy composite ft_in ft_out indices_are_sorted linear new_sizes num_carry
    num_consts out_sharding precision preferred_element_type sharding unroll update_consts weak_type
    widen _split_transpose"""


def _hashed(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _of_value(value: Any, dtype: Any) -> str:
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return _of_value(jax.random.key_data(value), np.uint32)
    array = np.asarray(value, dtype)
    return _hashed(array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest())


def _type(atom: jaxprs.Atom) -> Any:
    return str(getattr(atom.aval, "dtype", None)), shape_of(atom)


def of_program(closed: Any) -> str:
    inputs = [_hashed(i, _type(var)) for i, var in enumerate(jaxprs.opened(closed).invars)]
    return _hashed(*_of_outputs(closed, inputs))


def _rows(x: jax.Array, axis: int) -> list[jax.Array]:
    return [jax.lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]


def _of_outputs(closed: Any, inputs: Sequence[str]) -> list[str]:
    program = flattening.flatten(closed, flattening.is_closed_call)
    known = {var: _of_value(value, type_of(var).dtype) for var, value in program.consts.items()}
    known |= zip(program.inputs, inputs, strict=True)

    def digest(atom: jaxprs.Atom) -> str:
        if isinstance(atom, Literal):
            return _of_value(atom.val, type_of(atom).dtype)
        return known[atom]

    for eqn in program.live:
        known |= zip(eqn.outvars, _of_results(eqn, list(map(digest, eqn.invars))), strict=True)
    return list(map(digest, program.results))


def _of_results(eqn: JaxprEqn, operands: Sequence[str]) -> Sequence[str]:
    name = _SAME.get(eqn.primitive.name, kinds.title(eqn))
    same_type = list(map(_type, eqn.invars)) == list(map(_type, eqn.outvars))
    if kinds.has(eqn, Kind.IDENTITY) or (name == "convert_element_type" and same_type):
        return operands
    if not kinds.of(eqn) and (body := libraries.definition(eqn)):
        return _of_outputs(body, operands)
    if name == "unstack":  # Older releases take a slice for each row.
        (x,), axis = eqn.invars, eqn.params["axis"]
        rows = jax.make_jaxpr(functools.partial(_rows, axis=axis))(x.aval)
        return _of_outputs(rows, operands)
    params = {
        key: value.function.name if key == "kernel" else str(value)
        for key, value in sorted(eqn.params.items())
        if value is not None and key not in _IGNORED.split() and not _holds_programs(value)
    }
    params = {key: text for key, text in params.items() if (key, text) != ("num_streams", "1")}
    params = {} if eqn.primitive.name == "squeeze" else params
    if name in ("random_bits", "random_split"):
        with eqn.ctx.manager:
            params |= {} if jax.config.values["jax_threefry_partitionable"] else {"layout": "old"}
    inputs = sorted(operands) if name in _COMMUTATIVE else operands
    whole = _hashed(name, params, inputs, [of_program(body) for body in walking.bodies(eqn)])
    return [_hashed(whole, i, _type(var)) for i, var in enumerate(eqn.outvars)]


def _holds_programs(value: Any) -> bool:
    return callable(value) or any(
        map(walking.is_jaxpr, value if isinstance(value, tuple) else [value])
    )
