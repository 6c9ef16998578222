"""The one way to rewrite a program, inside its control flow and derivative rules too."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax import lax
from jax.extend import core, linear_util
from jax.extend.core import JaxprEqn, Primitive, Var, primitives

from jax_ascend_ops._core import promotion
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Atom, Read, Step, bind
from jax_ascend_ops._programs.ir import flattening, kinds, source_lines, tracing, walking
from jax_ascend_ops._programs.ir.program import Program, Test, type_of

_WITH_RULES = primitives.custom_jvp_call_p, primitives.custom_vjp_call_p
# Under JAX's upgrade flags, such as `jax_remat3`, these stand for `checkpoint`, `scan` and the
# functions with rules. Each is given with the parameters that hold its rules.
_UPGRADED = {
    "RematTraced": (),
    "Scan3": (),
    "CustomJVPTraced": ("jvp_rule",),
    "CustomVJPTraced": ("fwd", "bwd"),
}


class Macro(Primitive):
    """An operation that exists only between passes. To run it is to call its expansion."""

    def __init__(self, name: str, expansion: Callable[..., Sequence[Any]]) -> None:
        super().__init__(name)
        self.multiple_results, self._expansion = True, expansion

    def bind(self, *operands: Any, **params: Any) -> Any:
        return self._expansion(*operands, **params)


def replaced(program: Program, steps: Mapping[JaxprEqn, Step]) -> Program:
    """The program with, in place of each of these equations, those that its step traces."""
    eqns: list[JaxprEqn] = []
    names: dict[Var, Atom] = {}
    consts = dict(program.consts)
    for eqn in program.eqns:
        if eqn not in steps:
            eqns.append(eqn)
            continue
        old = Program.part([eqn], eqn.outvars)
        new = Program.of(old.traced(steps))
        names |= zip(new.inputs, old.inputs, strict=True)
        names |= zip(eqn.outvars, new.results, strict=True)
        eqns += new.eqns
        consts |= new.consts

    def name(atom: Atom) -> Atom:
        return name(names[atom]) if isinstance(atom, Var) and atom in names else atom

    return (
        Program(program.inputs, eqns, program.results, consts).renamed(name) if steps else program
    )


class Builder:
    """Makes a program's equations anew, for a pass that adds some among those that it keeps.

    Attributes:
      like: The equation whose line and context the added ones get.
    """

    like: JaxprEqn

    def __init__(self) -> None:
        self.eqns: list[JaxprEqn] = []
        self._consts: dict[Var, Any] = {}

    def add(self, fn: Callable[..., Any], *operands: Atom, result: Var | None = None) -> Atom:
        """Adds the equations that `fn` traces. A given `result` is cast from its value."""

        def value(*arrays: Any) -> Any:
            y = fn(*arrays)
            if result is None:
                return y
            y = lax.convert_element_type(y, type_of(result).dtype)
            return lax.copy_p.bind(promotion.weakened(y) if type_of(result).weak_type else y)

        with self.like.ctx.manager:
            new = flattening.flatten(tracing.jaxpr_of(value, map(type_of, operands))).pruned()
        names: dict[Var, Atom] = dict(zip(new.inputs, operands, strict=True))
        new = new.renamed(lambda var: names.get(var, var))
        self.eqns += [eqn.replace(source_info=self.like.source_info) for eqn in new.eqns]
        self._consts |= new.consts
        if result is not None:
            self.eqns[-1] = self.eqns[-1].replace(outvars=[result])
        return result or new.results[0]

    def add_macro(self, macro: Macro, *operands: Atom) -> Var:
        with self.like.ctx.manager:
            (aval,) = tracing.jaxpr_of(macro.bind, map(type_of, operands)).out_avals
        eqn = self.like.replace(primitive=macro, invars=list(operands), outvars=[Var(aval)])
        self.eqns.append(eqn.replace(params={}, effects=frozenset()))
        return eqn.outvars[0]

    def program(self, old: Program) -> Program:
        return Program(old.inputs, self.eqns, old.results, {**old.consts, **self._consts})


def has_rules(eqn: JaxprEqn) -> bool:
    """Whether it has a derivative rule, which is not traced until it is needed."""
    return eqn.primitive in _WITH_RULES or bool(_UPGRADED.get(kinds.title(eqn)))


@dataclasses.dataclass(frozen=True)
class Descent:
    """Carries a rewrite into the programs that an equation holds.

    Attributes:
      rewrite: Takes a jaxpr and, as `flatten` does, a caller. Gives a function of its inputs.
      examines: Whether the rewrite has anything to do with an equation itself.
      enters: Whether it may look inside an equation.
      rules: If given, the rewrite for derivative rules.
      retyped: If given, every body is rewritten. It gives the type of each of its new inputs.
    """

    rewrite: Callable[[Any, Any], Callable[..., list[Any]]]
    examines: Test
    enters: Test
    rules: Callable[[Any, Any], Callable[..., list[Any]]] | None = None
    retyped: Callable[[Any], Any] | None = None

    def reaches(self, eqn: JaxprEqn) -> bool:
        """Whether the rewrite has anything to do with this equation, or with one inside it."""
        return walking.holds(
            eqn, lambda e: self.examines(e) or (bool(self.rules) and has_rules(e)), self.enters
        )

    def steps(self, program: Program) -> dict[JaxprEqn, Step]:
        """A step for each equation whose programs are to be rewritten."""
        entered = (eqn for eqn in program.eqns if self.enters(eqn) and self.reaches(eqn))
        return {eqn: functools.partial(self.step, eqn) for eqn in entered}

    def step(self, eqn: JaxprEqn, read: Read) -> Sequence[Any]:
        return self.applied(eqn, list(map(read, eqn.invars)))

    def applied(self, eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
        """The equation's results, with its programs rewritten."""
        params = eqn.params
        if eqn.primitive in _WITH_RULES:
            params = dict(eqn.primitive.get_bind_params(params))
            primal, *rules = params.pop("subfuns")
            body = self._lazily(eqn, eqn.params["call_jaxpr"])
            primal = linear_util.wrap_init(body, debug_info=primal.debug_info)
            rules = [self._rule(rule) if self.rules else rule for rule in rules]
            return eqn.primitive.bind(*operands, subfuns=(primal, *rules), **params)
        if kinds.title(eqn) in _UPGRADED:
            ((name, primitive),) = params.items()
            return bind(eqn.replace(params={name: self._upgraded(eqn, primitive)}), operands)
        if kinds.is_high_level(eqn):
            expanded = jax.custom_jvp(self._lazily(eqn, *walking.bodies(eqn)))
            expanded.defjvp(functools.partial(jax.jvp, lambda *xs: list(bind(eqn, xs))))
            return expanded(*operands)
        if eqn.primitive.name == "shard_map":  # Its steps can be traced only under its mesh.
            on_shards = self._lazily(eqn, params["jaxpr"])
            return jax.shard_map(
                lambda *shards: tuple(on_shards(*shards)),
                mesh=params["mesh"],
                in_specs=tuple(params["in_specs"]),
                out_specs=tuple(params["out_specs"]),
                axis_names=params["newly_manual_axes"],
                check_vma=params["check_vma"],
            )(*operands)
        rewritten = {name: self._parameter(eqn, value) for name, value in params.items()}
        return bind(eqn.replace(params=rewritten), operands)

    def _lazily(self, eqn: JaxprEqn, body: Any) -> Callable[..., list[Any]]:
        return lambda *xs: self.rewrite(body, source_lines.caller_of(eqn, body))(*xs)

    def _parameter(self, eqn: JaxprEqn, value: Any) -> Any:
        if isinstance(value, tuple) and any(map(walking.is_jaxpr, value)):
            items = [self._parameter(eqn, item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if not walking.is_jaxpr(value) or not (self.retyped or any(map(self.reaches, value.eqns))):
            return value
        written = [var.aval for var in jaxprs.opened(value).invars]
        types = map(self.retyped, written) if self.retyped else written
        closed = tracing.jaxpr_of(self._lazily(eqn, value), types)
        return closed if isinstance(value, core.ClosedJaxpr) else closed.jaxpr

    def _upgraded(self, eqn: JaxprEqn, primitive: Any) -> Any:
        """A copy of a high-level primitive, with its program and its rules rewritten."""
        params = {name: self._parameter(eqn, value) for name, value in primitive.params.items()}
        if traced := params.get("traced"):
            args, kwargs = traced.in_avals
            params["traced"] = jax.jit(self._function(self.rewrite, traced)).trace(*args, **kwargs)
        for name in _UPGRADED[type(primitive).__name__] * bool(self.rules):
            params[name] = self._function(self.rules, params[name])
        rewritten = copy.copy(primitive)
        vars(rewritten).update(params, params=params)
        return rewritten

    def _rule(self, rule: linear_util.WrappedFun) -> linear_util.WrappedFun:
        return linear_util.wrap_init(
            self._function(self.rules, rule.call_wrapped), debug_info=rule.debug_info
        )

    @staticmethod
    def _function(rewrite: Any, fn: Callable[..., Any]) -> Callable[..., Any]:
        def rewritten(*args: Any, **kwargs: Any) -> Any:
            call, arrays = tracing.split((args, kwargs))

            def of_arrays(*arrays: Any) -> Any:
                args, kwargs = call.filled(arrays)
                return fn(*args, **kwargs)

            closed, result = tracing.trace(of_arrays, arrays, tracing.name_of(fn))
            return result.filled(rewrite(closed, None)(*arrays))

        return rewritten
