"""A key that is equal for two jaxprs only if they compute the same.

A derivative rule is a Python closure, which no key can see into. Under one eager derivative, a
`custom_jvp` rule is keyed by its trace. Wherever else a transformation may follow, a program that
has a rule is rewritten afresh.
"""

import hashlib
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, primitives

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import kinds, tracing, walking
from jax_ascend_ops._programs.ir.program import is_float

# Parameters that only a derivative reads. They are Python closures, which each trace makes anew.
_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "policy"})
_PLAIN = frozenset({type(None), bool, int, str})


class Key(NamedTuple):
    """What a jaxpr is made of, apart from the values of its own constants.

    Attributes:
      structure: Its equations, with all that they hold but derivative rules.
      literals: The values of the literals of its own equations.
      rules: The jitted functions in it that have derivative rules, whose identity stands for those
        rules. It is None if there is a rule outside any, unless its first derivative will do.
    """

    structure: Hashable
    literals: Hashable
    rules: tuple[Hashable, ...] | None


class _Hashed:
    """A long tuple that is hashed only once."""

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self._parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Hashed) and self._parts == other._parts)


class _Identity:
    """Stands for one object, and keeps it alive so that no other can take its `id`."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._value is other._value


_of_bodies: weakref.WeakKeyDictionary[Any, tuple[Hashable, Any]] = weakref.WeakKeyDictionary()


def of_value(value: Any) -> Any:
    """A key that tells 1 from True and 0.0 from -0.0. NaN equals NaN."""
    if type(value) in _PLAIN:
        return type(value), value
    if isinstance(value, float | complex):
        return type(value), repr(value)
    if isinstance(value, np.ndarray | np.generic):
        data = value.tobytes()
        return value.dtype, value.shape, hashlib.sha256(data).digest() if value.ndim else data
    if isinstance(value, tuple | list):
        return type(value), *map(of_value, value)
    if walking.is_jaxpr(value):  # It is keyed as a body.
        return None
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return type(value), value


def of_jaxpr(closed: Any, first_order: bool = False) -> Key:
    """With `first_order`, the program is known to be differentiated only once."""
    jaxpr = jaxprs.opened(closed)
    places = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    parts: list[Any] = [len(jaxpr.constvars), *(var.aval for var in places)]
    literals: list[Hashable] = []
    rules: list[Hashable] = []

    def place(atom: jaxprs.Atom) -> Any:
        if isinstance(atom, Literal):
            literals.append(of_value(atom.val))
            return atom.aval
        return places[atom]

    for eqn in jaxpr.eqns:
        own: list[Hashable] = []
        parts.append((eqn.primitive, eqn.ctx, _parameters(eqn, own), *map(place, eqn.invars)))
        rules += [_first_derivative(eqn)] if first_order and None in own else own
        for var in eqn.outvars:
            places[var] = len(parts)
            parts.append(var.aval)
    structure = _Hashed((*parts, *map(place, jaxpr.outvars)))
    return Key(structure, tuple(literals), None if None in rules else tuple(rules))


def _first_derivative(eqn: JaxprEqn) -> Hashable:
    """A key for what a `custom_jvp` rule computes, or None if one trace cannot show all of that."""
    if eqn.primitive is not primitives.custom_jvp_call_p or eqn.params["symbolic_zeros"]:
        return None

    def derivative(*operands: Any) -> Any:
        pairs = zip(operands, eqn.invars, strict=True)
        tangents = tuple(
            x if is_float(v) else np.zeros(x.shape, jax.dtypes.float0) for x, v in pairs
        )
        return jax.jvp(lambda *xs: jaxprs.bind(eqn, xs), operands, tangents)

    try:
        with eqn.ctx.manager:
            closed = tracing.jaxpr_of(derivative, (x.aval for x in eqn.invars))
    except Exception:  # A rule may refuse in any way, and may never be needed.
        return None
    return None if closed.consts else of_jaxpr(closed)[:2]


def _parameters(eqn: JaxprEqn, rules: list[Hashable]) -> Hashable:
    """A key for an equation's parameters. It adds to `rules`, where None is an unknown one."""
    if not (params := eqn.params):
        return None
    found: list[Hashable] = []
    if kinds.is_high_level(eqn):
        found.append(kinds.title(eqn))
        params = next(iter(params.values())).params
        if not any(callable(x) or hasattr(x, "jaxpr") for x in params.values()):
            return of_value([*found, *params.items()])
        params = {}
        rules.append(None)
    for name, value in params.items():
        if name not in _RULES:
            found.append((name, of_value(value)))
        elif value is not None:
            rules.append(None)
    for body in walking.bodies(eqn):
        if (known := _of_bodies.get(body)) is None:
            key, consts = of_jaxpr(body), of_value(getattr(body, "consts", ()))
            known = _of_bodies[body] = _Hashed((*key[:2], consts)), key.rules != ()
        found.append(known[0])
        if known[1]:
            rules.append(_Identity(body) if eqn.primitive is primitives.jit_p else None)
    return tuple(found)
