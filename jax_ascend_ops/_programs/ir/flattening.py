"""Writes out a jaxpr's calls, and merges the equations that it repeats.

XLA does both later. Done here, they show that two operators have the same operand.
"""

from collections.abc import Hashable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal, Var, primitives

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import kinds, source_lines, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, Test, operands_key, type_of, variables

CHEAP = Kind.ARITHMETIC | Kind.RESHAPE | Kind.BROADCAST


def places_arrays(eqn: JaxprEqn) -> bool:
    """Whether it is a `jit` that gives its operands or results a sharding or a layout."""
    if eqn.primitive is not primitives.jit_p:
        return False
    shardings = (*eqn.params["in_shardings"], *eqn.params["out_shardings"])
    layouts = (*eqn.params["in_layouts"], *eqn.params["out_layouts"])
    return any(isinstance(s, jax.sharding.Sharding) for s in shardings) or any(layouts)


def is_closed_call(eqn: JaxprEqn) -> bool:
    """Whether it is a call with no constants of its own, which a loop's body could not take."""
    is_call = kinds.has(eqn, Kind.CALL)
    return is_call and not any(jaxprs.opened(body).constvars for body in walking.bodies(eqn))


def is_mere_call(eqn: JaxprEqn) -> bool:
    """Whether it may be written out in a program that will not be differentiated."""
    return is_closed_call(eqn) and not places_arrays(eqn)


def is_plain_call(eqn: JaxprEqn) -> bool:
    """Whether it may be written out in any program, since it has no rule for a derivative."""
    return (eqn.primitive is primitives.jit_p or "composite" in eqn.params) and is_mere_call(eqn)


def flatten(
    closed: Any,
    opens: Test = is_plain_call,
    merges: Test = lambda _: False,
    caller: Any = None,
    seeks_users: bool = False,
) -> Program:
    """Writes out the calls that pass `opens`, and merges equations that are cheap or pass `merges`.

    A `caller` is a traceback to give every equation. With `seeks_users`, which is slow, one that
    has no line of the user's own gets that of the call round it.
    """
    whole, flat = Program.of(closed), _Flattening(opens, merges, seeks_users)
    results = flat.add(whole, {}, source_info_util.new_name_stack(), caller)
    return Program(whole.inputs, flat.eqns, results, flat.consts)


class _Flattening:
    def __init__(self, opens: Test, merges: Test, seeks_users: bool) -> None:
        self.eqns: list[JaxprEqn] = []
        self.consts: dict[Var, Any] = {}
        self._opens, self._merges = opens, merges
        self._seeks_users, self._calls = seeks_users, list[Any]()
        self._seen: dict[Hashable, JaxprEqn] = {}

    def add(self, body: Program, names: dict[Var, Atom], scope: Any, caller: Any) -> list[Atom]:
        """Adds a body's equations, in which `names` stand for its inputs. Gives its results."""

        def renamed(atoms: Sequence[Atom]) -> list[Atom]:
            return [names.get(x, x) if isinstance(x, Var) else x for x in atoms]

        self.consts.update(body.consts)
        for eqn in body.eqns:
            traceback = caller or eqn.source_info.traceback
            if self._seeks_users:
                traceback = source_lines.users([traceback, *self._calls[-1:]])
            operands, stack = renamed(eqn.invars), scope + eqn.source_info.name_stack
            if self._opens(eqn):
                (inner,) = walking.bodies(eqn)
                given = dict(zip(jaxprs.opened(inner).invars, operands, strict=True))
                stack = stack.extend(eqn.params["name"]) if "name" in eqn.params else stack
                blamed = caller or source_lines.caller_of(eqn, inner)
                self._calls.append(traceback)
                results: Sequence[Atom] = self.add(Program.of(inner), given, stack, blamed)
                self._calls.pop()
            elif difference := _literal_difference(eqn, operands):
                results = [difference]
            else:
                copy = eqn.replace(
                    invars=operands,
                    outvars=[Var(var.aval) for var in eqn.outvars],
                    source_info=eqn.source_info.replace(traceback=traceback, name_stack=stack),
                )
                pure = kinds.has(eqn, CHEAP) or self._merges(eqn)
                first = self._seen.setdefault(_identity(copy), copy) if pure else copy
                if first is copy:
                    self.eqns.append(copy)
                results = first.outvars
            names.update(zip(eqn.outvars, results, strict=True))
        return renamed(body.results)


def _literal_difference(eqn: JaxprEqn, operands: Sequence[Atom]) -> Literal | None:
    """The difference of two small whole literals, as a literal; None for any other equation.

    The derivative of x ** 2.0 has the exponent 2.0 - 1.0, which should be seen to be 1.
    """
    if eqn.primitive is not lax.sub_p or variables(operands):
        return None
    aval = type_of(eqn.outvars[0])
    a, b = (np.asarray(cast(Literal, x).val, aval.dtype) for x in operands)
    whole = aval.dtype.kind == "f" and not aval.shape and all(x in range(1, 9) for x in (a, b))
    return Literal(a - b, aval) if whole and not aval.weak_type else None


def _identity(eqn: JaxprEqn) -> Hashable:
    """Equal for two equations only if they compute the same, and have the same derivative."""
    return eqn.primitive, operands_key(eqn), tuple(eqn.params.items()), eqn.ctx
