"""Runs an equation, or a whole program, in float64. 64-bit types must be on."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, primitives

from jax_ascend_ops._core import modes
from jax_ascend_ops._core.primitive import kernel_p
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom, Read
from jax_ascend_ops._programs.ir import flattening, kinds, libraries, source_lines
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import is_float, type_of
from jax_ascend_ops._programs.ir.rewriting import Descent

_OWN_TYPES = """bitcast_convert_type debug_callback debug_print io_callback nextafter pure_callback
    rng_uniform"""


class NotWidened(ValueError):
    """A step cannot be run in float64."""


def is_inexact(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact)


def wide_type(dtype: Any) -> np.dtype:
    return np.dtype(np.complex128 if jnp.issubdtype(dtype, jnp.complexfloating) else np.float64)


def widened(x: jax.Array) -> jax.Array:
    return x.astype(wide_type(x.dtype))


def draws(eqn: JaxprEqn) -> bool:
    """Whether it is a sampler of `jax.random`."""
    if eqn.primitive is not primitives.jit_p or not source_lines.is_built_in(eqn.params["jaxpr"]):
        return False
    dtypes = (getattr(x.aval, "dtype", bool) for x in eqn.invars)
    return any(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) for dtype in dtypes)


def keeps_its_types(eqn: JaxprEqn) -> bool:
    """Whether its meaning depends on the program's own types, so that it is run in those."""
    if eqn.primitive is kernel_p:  # Its operands have been cut into parts of that type.
        return eqn.params["kernel"].layout is not None
    if eqn.primitive is lax.convert_element_type_p and is_float(eqn.outvars[0]):
        return eqn.params["new_dtype"].itemsize == 1  # It quantizes.
    return eqn.primitive.name in _OWN_TYPES.split() or draws(eqn)


def program(closed: Any, caller: Any = None) -> Callable[..., list[Any]]:
    """A jaxpr that no transformation will follow, as a function of floats that are 64 bits wide."""
    flat = flattening.flatten(closed, _opens, caller=caller).pruned()
    steps = {eqn: functools.partial(_step, eqn) for eqn in flat.eqns}

    def wide(*arguments: Any) -> list[Any]:
        return list(map(_operand, flat(*arguments, steps=steps), flat.results))

    return wide


def _opens(eqn: JaxprEqn) -> bool:
    return flattening.is_mere_call(eqn) and not draws(eqn)


def _step(eqn: JaxprEqn, read: Read) -> Sequence[Any]:
    return run(eqn, [_operand(read(x), x) for x in eqn.invars])


def _operand(x: Any, atom: Atom) -> Any:
    return lax.convert_element_type(x, wide_type(type_of(atom).dtype)) if is_float(atom) else x


def _type(aval: Any) -> Any:
    wide = is_inexact(getattr(aval, "dtype", bool))
    return aval.update(dtype=wide_type(aval.dtype), weak_type=False) if wide else aval


_DESCENT = Descent(program, lambda _: True, lambda _: True, retyped=_type)


def run(eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
    """An equation's results from operands, both with floats that are 64 bits wide.

    A primitive that is not known is simply given the wider operands. If it cannot take them, the
    error is a `NotWidened` that has its line.
    """
    if keeps_its_types(eqn):
        return in_own_types(eqn, operands)
    if eqn.primitive is lax.reduce_precision_p:  # `checkpoint` adds some that keep every bit.
        limits = jnp.finfo(type_of(eqn.outvars[0]).dtype)
        if eqn.params["mantissa_bits"] >= limits.nmant:
            return operands
    if kinds.has(eqn, Kind.FOREIGN) and any(map(is_float, (*eqn.invars, *eqn.outvars))):
        raise _refusal(eqn)
    if any(isinstance(x.aval, jax.ref.AbstractRef) for x in (*eqn.invars, *eqn.outvars)):
        raise _refusal(eqn)
    if not kinds.of(eqn) and (body := libraries.definition(eqn)):
        return program(body, eqn.source_info.traceback)(*operands)
    wide = eqn.replace(params={name: _parameter(name, x) for name, x in eqn.params.items()})
    try:
        found = _DESCENT.applied(wide, operands)
    except NotWidened:
        raise
    except Exception as error:  # A primitive's own rule may refuse in any way.
        raise _refusal(eqn) from error
    pairs = zip(found, eqn.outvars, strict=True)
    if any(is_float(var) and y.dtype != wide_type(y.dtype) for y, var in pairs):
        raise _refusal(eqn)
    return found


def in_own_types(eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
    """As `run`, but the operands are rounded, and the equation is run as it is written."""
    pairs = zip(operands, eqn.invars, strict=True)
    own = [lax.convert_element_type(x, type_of(v).dtype) if is_float(v) else x for x, v in pairs]
    return list(map(_operand, jaxprs.bind(eqn, own), eqn.outvars))


def _refusal(eqn: JaxprEqn) -> NotWidened:
    line = source_lines.line_of(eqn.source_info.traceback)
    return NotWidened(
        f"wide=True cannot run `{kinds.title(eqn)}` at {line} in float64; "
        "wrap only the parts of the program before it and after it"
    )


def _parameter(name: str, value: Any) -> Any:
    if name == "kernel":
        return dataclasses.replace(value, mode=modes.DEFAULT_MODE)
    if name == "precision":  # It may name an algorithm for a narrow type.
        return None
    return wide_type(value) if isinstance(value, np.dtype) and is_inexact(value) else value
