"""A jaxpr as one flat list of equations, in which a rewrite can see an equation's neighbours."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax import lax
from jax.extend import core, source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, primitives

from jax_ascend_ops._jax.jaxprs import Atom, bind, opened
from jax_ascend_ops._programs import elementwise, source_lines

Test = Callable[[JaxprEqn], bool]

DEFERRED = "ascend_reduction"  # The name of the primitive in `deferred`.
RESHAPES = frozenset({"reshape", "squeeze"})
_CHEAP = elementwise.ARITHMETIC | RESHAPES | {"broadcast_in_dim"}
_REDUCTIONS = frozenset(
    {"argmax", "argmin", "ascend_sum", "reduce"}
    | {f"reduce_{kind}" for kind in ("sum", "prod", "max", "min", "and", "or", "xor")}
)
# What merely runs its one program, apart from any rules for derivatives or for recomputing.
_CALLS = frozenset(
    {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2", DEFERRED}
    | {"CustomJVPTraced", "CustomVJPTraced", "RematTraced", "Einsum", "eval_jaxpr"}
)
_OUTWARD_EFFECTS = "DebugEffect", "IOEffect", "WriteEffect", "AccumEffect"


def type_of(atom: Atom) -> Any:
    return atom.aval


def shape_of(atom: Atom) -> tuple[Any, ...]:
    return getattr(atom.aval, "shape", ())


def is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def is_call(eqn: JaxprEqn) -> bool:
    return title(eqn) in _CALLS


def is_elementwise(eqn: JaxprEqn) -> bool:
    """A cast of bits counts too, if it is between types of one width."""
    if eqn.primitive.name == "bitcast_convert_type":
        return shape_of(eqn.invars[0]) == shape_of(eqn.outvars[0])
    return eqn.primitive.name in elementwise.ALL


def reduced_axes(eqn: JaxprEqn) -> tuple[int, ...] | None:
    """The axes that it reduces, or None if it is no reduction.

    A dot product of two arrays that are laid out alike counts, as XLA makes a sum of it.
    """
    if eqn.primitive is lax.dot_general_p:
        (summed, other_summed), (kept, other_kept) = eqn.params["dimension_numbers"]
        alike = (summed, kept) == (other_summed, other_kept) and list(kept) == sorted(kept)
        ranks = {len(shape_of(x)) for x in eqn.invars}
        return tuple(summed) if alike and ranks == {len(summed) + len(kept)} else None
    if eqn.primitive.name not in _REDUCTIONS:
        return None
    return tuple(eqn.params["dimensions" if eqn.primitive is lax.reduce_p else "axes"])


def is_high_level(eqn: JaxprEqn) -> bool:
    """Whether it keeps its program and its rules in Python, as `custom_root` does on jax 0.12."""
    return eqn.primitive.name == "call_hi_primitive"


def title(eqn: JaxprEqn) -> str:
    return type(*eqn.params.values()).__name__ if is_high_level(eqn) else eqn.primitive.name


def expansion(eqn: JaxprEqn) -> core.ClosedJaxpr:
    """What a high-level equation computes, without its rules."""
    with eqn.ctx.manager:
        return jax.jit(lambda *xs: bind(eqn, xs)).trace(*(x.aval for x in eqn.invars)).lojax.jaxpr


def bodies(eqn: JaxprEqn) -> Iterator[core.Jaxpr]:
    if is_high_level(eqn):
        yield opened(expansion(eqn))
    for value in eqn.params.values():
        yield from map(opened, filter(is_jaxpr, value if isinstance(value, tuple) else [value]))


def holds(eqn: JaxprEqn, test: Test) -> bool:
    """Whether `test` is true of the equation, or of any inside it."""
    return test(eqn) or any(holds(inner, test) for body in bodies(eqn) for inner in body.eqns)


def first_with_effect(jaxpr: Jaxpr, ignored: str | None = None) -> JaxprEqn | None:
    """An innermost equation whose effect is seen outside the program, if there is one.

    Primitives whose names begin with `ignored` do not count.
    """
    for eqn in jaxpr.eqns:
        kinds = {type(effect).__name__ for effect in eqn.effects}
        if not any(kind.endswith(_OUTWARD_EFFECTS) for kind in kinds):
            continue
        if inner := list(bodies(eqn)):
            if found := next(filter(None, (first_with_effect(b, ignored) for b in inner)), None):
                return found
        elif not (ignored and eqn.primitive.name.startswith(ignored)):
            return eqn
    return None


def variables(atoms: Sequence[Atom]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


@dataclasses.dataclass
class Graph:
    """Equations in the order in which they run, and the program's results."""

    eqns: list[JaxprEqn]
    results: list[Atom]

    @functools.cached_property
    def live(self) -> list[JaxprEqn]:
        """The equations that XLA will keep."""
        needed, kept = set(variables(self.results)), []
        for eqn in reversed(self.eqns):
            if eqn.effects or needed.intersection(eqn.outvars):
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

    def renamed(self, name: Callable[[Var], Atom]) -> "Graph":
        """The same program, reading `name(var)` wherever it reads a variable."""

        def each(atoms: Sequence[Atom]) -> list[Atom]:
            return [name(x) if isinstance(x, Var) else x for x in atoms]

        return Graph(
            [eqn.replace(invars=each(eqn.invars)) for eqn in self.eqns], each(self.results)
        )


def flattened(
    jaxpr: Jaxpr,
    opens: Test = lambda _: True,
    merges: Test = lambda _: False,
    rules: bool = True,
    caller: Any = None,
) -> Graph:
    """Writes out plain `jit` calls, and merges repeated equations that are cheap or pass `merges`.

    XLA does both later. Done here, they show that two operators have the same operand. Without
    `rules`, functions that have their own derivatives are written out too. A `caller` is a
    traceback to give every equation.
    """
    eqns: list[JaxprEqn] = []
    seen: dict[Hashable, JaxprEqn] = {}

    def visit(jaxpr: core.Jaxpr, names: dict[Var, Atom], scope: Any, caller: Any) -> list[Atom]:
        def renamed(atoms: Sequence[Atom]) -> list[Atom]:
            return [names.get(x, x) if isinstance(x, Var) else x for x in atoms]

        for eqn in jaxpr.eqns:
            operands, stack = renamed(eqn.invars), scope + eqn.source_info.name_stack
            traceback = caller or eqn.source_info.traceback
            if (_is_plain_call(eqn) and (_is_light(eqn) or opens(eqn))) or (
                not rules and _is_closed_call(eqn)
            ):
                (body,) = bodies(eqn)
                inner = dict(zip(body.invars, operands, strict=True))
                stack = stack.extend(eqn.params["name"]) if "name" in eqn.params else stack
                blamed = traceback if source_lines.is_built_in(body) else None
                results: Sequence[Atom] = visit(body, inner, stack, blamed)
            elif difference := _literal_difference(eqn, operands):
                results = [difference]
            else:
                copy = eqn.replace(
                    invars=operands,
                    outvars=[Var(var.aval) for var in eqn.outvars],
                    source_info=eqn.source_info.replace(traceback=traceback, name_stack=stack),
                )
                pure = eqn.primitive.name in _CHEAP or merges(eqn)
                first = seen.setdefault(_identity(copy), copy) if pure else copy
                if first is copy:
                    eqns.append(copy)
                results = first.outvars
            names.update(zip(eqn.outvars, results, strict=True))
        return renamed(jaxpr.outvars)

    return Graph(eqns, visit(jaxpr, {}, source_info_util.new_name_stack(), caller))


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


def _is_closed_call(eqn: JaxprEqn) -> bool:
    return is_call(eqn) and not any(body.constvars for body in bodies(eqn))


def _is_plain_call(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name == DEFERRED:
        return _is_closed_call(eqn)
    if eqn.primitive is not primitives.jit_p or eqn.params["jaxpr"].consts:
        return False
    shardings = (*eqn.params["in_shardings"], *eqn.params["out_shardings"])
    layouts = (*eqn.params["in_layouts"], *eqn.params["out_layouts"])
    return not any(isinstance(s, jax.sharding.Sharding) for s in shardings) and not any(layouts)


def _is_light(call: JaxprEqn) -> bool:
    """Whether a call holds only cheap steps and reductions, as `jnp.where` and `jnp.mean` do.

    Such a call is written out, since it would hide a kernel's result from the sum that reads it.
    """
    return all(
        eqn.primitive.name in _CHEAP | _REDUCTIONS - {"reduce"}
        or (_is_plain_call(eqn) and _is_light(eqn))
        for eqn in call.params["jaxpr"].eqns
    )


def _identity(eqn: JaxprEqn) -> Hashable:
    """Equal for two equations only if they compute the same, and have the same derivative."""
    return eqn.primitive, operands_key(eqn), tuple(eqn.params.items()), eqn.ctx


def operands_key(eqn: JaxprEqn) -> Hashable:
    return tuple(
        x if isinstance(x, Var) else (x.aval, np.asarray(x.val).tobytes()) for x in eqn.invars
    )
