"""A program as one list of equations, in which a pass can see an equation's neighbours."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom, Step
from jax_ascend_ops._programs.ir import kinds, tracing
from jax_ascend_ops._programs.ir.kinds import Kind

Test = Callable[[JaxprEqn], bool]


def type_of(atom: Atom) -> Any:
    return atom.aval


def shape_of(atom: Atom) -> tuple[Any, ...]:
    return getattr(atom.aval, "shape", ())


def is_float(atom: Atom) -> bool:
    """Whether its elements are floats, real or complex."""
    return jnp.issubdtype(getattr(atom.aval, "dtype", bool), jnp.inexact)


def is_real(atom: Atom) -> bool:
    return jnp.issubdtype(getattr(atom.aval, "dtype", bool), jnp.floating)


def is_unreduced(atom: Atom) -> bool:
    """Whether each device holds a partial sum of it, or will hold one of its cotangent."""
    spec = getattr(getattr(atom.aval, "sharding", None), "spec", None)
    places = spec, getattr(atom.aval, "mat", None)
    return any(getattr(each, name, None) for each in places for name in ("unreduced", "reduced"))


def has_state(eqn: JaxprEqn) -> bool:
    """Whether it has an effect, or touches a `jax.Ref`, as some do without declaring one."""
    types = (x.aval for x in (*eqn.invars, *eqn.outvars))
    return bool(eqn.effects) or any(isinstance(each, jax.ref.AbstractRef) for each in types)


def variables(atoms: Iterable[Atom]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def operands_key(eqn: JaxprEqn) -> Hashable:
    """Equal for two equations of one program only if they have the same operands."""
    return tuple(
        x if isinstance(x, Var) else (x.aval, np.asarray(x.val).tobytes()) for x in eqn.invars
    )


def is_elementwise(eqn: JaxprEqn) -> bool:
    """A cast of bits counts too, if it is between types of one width."""
    if eqn.primitive is lax.bitcast_convert_type_p:
        return shape_of(eqn.invars[0]) == shape_of(eqn.outvars[0])
    return kinds.has(eqn, Kind.ELEMENTWISE)


def reduced_axes(eqn: JaxprEqn) -> tuple[int, ...] | None:
    """The axes that it reduces, or None if it is no reduction.

    A dot product of two arrays that are laid out alike counts, as XLA makes a sum of it.
    """
    if eqn.primitive is lax.dot_general_p:
        (summed, other_summed), (kept, other_kept) = eqn.params["dimension_numbers"]
        alike = (summed, kept) == (other_summed, other_kept) and list(kept) == sorted(kept)
        ranks = {len(shape_of(x)) for x in eqn.invars}
        return tuple(summed) if alike and ranks == {len(summed) + len(kept)} else None
    if not kinds.has(eqn, Kind.REDUCTION):
        return None
    return tuple(eqn.params["dimensions" if eqn.primitive is lax.reduce_p else "axes"])


def moved_axes(eqn: JaxprEqn) -> tuple[int | None, ...] | None:
    """Where each axis of the operand goes, or None if a reshape splits or joins any."""
    before, after = shape_of(eqn.invars[0]), shape_of(eqn.outvars[0])
    if eqn.primitive.name == "broadcast_in_dim":
        return tuple(eqn.params["broadcast_dimensions"])
    if eqn.primitive.name == "transpose":
        return tuple(map(list(eqn.params["permutation"]).index, range(len(before))))
    permuted = eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None
    if permuted or [n for n in before if n != 1] != [n for n in after if n != 1]:
        return None
    places = (i for i, size in enumerate(after) if size != 1)
    return tuple(None if size == 1 else next(places) for size in before)


def is_differentiated(eqn: JaxprEqn) -> bool:
    return "jvp(" in str(eqn.source_info.name_stack)


def is_transposed(eqn: JaxprEqn) -> bool:
    """Whether it belongs to the backward pass of a gradient."""
    return "transpose(" in str(eqn.source_info.name_stack)


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Equations in the order in which they run. It can be called, and printed."""

    inputs: Sequence[Var]
    eqns: Sequence[JaxprEqn]
    results: Sequence[Atom]
    consts: Mapping[Var, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, closed: Any) -> "Program":
        """A jaxpr's equations, just as they are."""
        jaxpr = jaxprs.opened(closed)
        consts = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False))
        return cls(jaxpr.invars, jaxpr.eqns, jaxpr.outvars, consts)

    @classmethod
    def part(cls, eqns: Sequence[JaxprEqn], results: Sequence[Atom]) -> "Program":
        """Some equations as a program, whose inputs are whatever they read and do not make."""
        made = {var for eqn in eqns for var in eqn.outvars}
        read = variables([*(x for eqn in eqns for x in eqn.invars), *results])
        return cls([var for var in dict.fromkeys(read) if var not in made], eqns, results)

    def __call__(self, *arguments: Any, steps: Mapping[JaxprEqn, Step] | None = None) -> list[Any]:
        """Its results. An equation that has an entry in `steps` is run in that way."""
        values = {**self.consts, **dict(zip(self.inputs, arguments, strict=True))}
        return list(map(jaxprs.run(self.eqns, values, steps or {}), self.results))

    def traced(self, steps: Mapping[JaxprEqn, Step] | None = None) -> Any:
        """The closed jaxpr of a call."""
        return tracing.jaxpr_of(functools.partial(self, steps=steps), map(type_of, self.inputs))

    def __repr__(self) -> str:
        names: dict[Atom, str] = {}

        def listed(atoms: Iterable[Atom]) -> str:
            return " ".join(
                names.setdefault(x, f"%{len(names)}") if isinstance(x, Var) else str(x.val)
                for x in atoms
            )

        lines = [f"inputs {listed([*self.consts, *self.inputs])}"]
        for eqn in self.eqns:
            lines.append(f"{listed(eqn.outvars)} = {kinds.function_name(eqn)} {listed(eqn.invars)}")
        return "\n".join([*lines, f"results {listed(self.results)}"])

    def having(self, eqns: Iterable[JaxprEqn]) -> "Program":
        """The same program with other equations, which must make the variables that it needs."""
        return dataclasses.replace(self, eqns=list(eqns))

    def renamed(self, name: Callable[[Var], Atom]) -> "Program":
        """The same program, reading `name(var)` wherever it reads a variable."""

        def each(atoms: Sequence[Atom]) -> list[Atom]:
            return [name(x) if isinstance(x, Var) else x for x in atoms]

        eqns = [eqn.replace(invars=each(eqn.invars)) for eqn in self.eqns]
        return dataclasses.replace(self, eqns=eqns, results=each(self.results))

    def with_consts_as_inputs(self) -> "Program":
        """The same program, which takes its constants first."""
        return Program([*self.consts, *self.inputs], self.eqns, self.results)

    def pruned(self) -> "Program":
        return self.having(self.live)

    @functools.cached_property
    def live(self) -> list[JaxprEqn]:
        """The equations that XLA will keep."""
        needed, kept = set(variables(self.results)), []
        for eqn in reversed(self.eqns):
            if has_state(eqn) or needed.intersection(eqn.outvars):
                needed.update(variables(eqn.invars))
                kept.append(eqn)
        return kept[::-1]

    @functools.cached_property
    def source(self) -> dict[Var, JaxprEqn]:
        return {var: eqn for eqn in self.eqns for var in eqn.outvars}

    @functools.cached_property
    def users(self) -> dict[Var, set[JaxprEqn | None]]:
        """The live equations that read each variable, and None if it is a result."""
        users: dict[Var, set[JaxprEqn | None]] = collections.defaultdict(set)
        for eqn in self.live:
            for var in variables(eqn.invars):
                users[var].add(eqn)
        for var in variables(self.results):
            users[var].add(None)
        return users

    def source_of(self, atom: Atom) -> JaxprEqn | None:
        return self.source.get(atom) if isinstance(atom, Var) else None

    @functools.cached_property
    def moving(self) -> set[Var]:
        """The floats that depend on a float input or constant, and so may have a tangent."""
        found = set(filter(is_float, (*self.inputs, *self.consts)))
        for eqn in self.eqns:
            if eqn.primitive.name != "stop_gradient" and found.intersection(variables(eqn.invars)):
                found.update(filter(is_float, eqn.outvars))
        return found

    def only_literal(self, atom: Atom) -> Any:
        """The literal of which it is a mere copy or broadcast, or None."""
        while (eqn := self.source_of(atom)) and len(eqn.invars) == 1:
            casts = eqn.primitive is lax.convert_element_type_p
            if not (casts or kinds.has(eqn, Kind.BROADCAST | Kind.COPY)):
                return None
            (atom,) = eqn.invars
        return None if isinstance(atom, Var) else atom.val

    def is_zero(self, atom: Atom) -> bool:
        return (value := self.only_literal(atom)) is not None and not np.any(value)

    def upstream(self, atoms: Iterable[Atom], through: Test) -> dict[Var, JaxprEqn | None]:
        """These variables and, nearest first, those that equations which pass make them from.

        Each comes with its source.
        """
        found: dict[Var, JaxprEqn | None] = {}
        waiting = variables(atoms)
        for var in waiting:
            if var not in found:
                eqn = found[var] = self.source.get(var)
                waiting += variables(eqn.invars) if eqn and through(eqn) else []
        return found
