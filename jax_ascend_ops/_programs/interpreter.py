"""Runs a program with some equations replaced, inside control flow and derivative rules too."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend import core, linear_util, source_info_util
from jax.extend.core import JaxprEqn, Literal, primitives

from jax_ascend_ops._programs import graph, tracing
from jax_ascend_ops._programs.graph import Atom, Graph, bind

# Gives an equation's results, from a function that reads the values computed before it.
Step = Callable[[Callable[[Atom], Any]], Sequence[Any]]

_WITH_RULES = primitives.custom_jvp_call_p, primitives.custom_vjp_call_p


class Rewrite(abc.ABC):
    """What to replace, and by what. An instance is a `tracing.Transformation`."""

    rewrites_rules: bool

    @abc.abstractmethod
    def replaces(self, eqn: JaxprEqn) -> bool: ...

    @abc.abstractmethod
    def enters(self, eqn: JaxprEqn) -> bool:
        """Whether to look at the programs that this equation holds."""

    @abc.abstractmethod
    def steps(self, program: Graph) -> Mapping[JaxprEqn, Step]:
        """The equations that are not to run as they stand."""

    def __call__(
        self, fn: Callable[..., Any], call: tracing.Skeleton, arrays: Sequence[Any]
    ) -> Any:
        closed, skeleton = tracing.trace(fn, call, arrays)
        return skeleton.filled(self._evaluate(closed, *arrays))

    def _changes(self, eqn: JaxprEqn) -> bool:
        if self.replaces(eqn) or (self.rewrites_rules and eqn.primitive in _WITH_RULES):
            return True  # A rule is not traced until it is needed, so it might hold anything.
        inner = (inner for body in graph.bodies(eqn) for inner in body.eqns)
        return self.enters(eqn) and any(map(self._changes, inner))

    def _evaluate(self, closed: Any, *arguments: Any) -> list[Any]:
        jaxpr = graph.opened(closed)
        program = graph.flattened(jaxpr, self._changes, self.replaces)
        steps = self.steps(program)
        values = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
        values.update(zip(jaxpr.invars, arguments, strict=True))

        def read(atom: Atom) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        for eqn in program.eqns:
            stack = source_info_util.current_name_stack() + eqn.source_info.name_stack
            place = source_info_util.user_context(eqn.source_info.traceback, name_stack=stack)
            with place, eqn.ctx.manager:
                if eqn in steps:
                    results = steps[eqn](read)
                else:
                    run = self._entered if self._changes(eqn) else bind
                    results = run(eqn, [read(x) for x in eqn.invars])
            values.update(zip(eqn.outvars, results, strict=True))
        return [read(x) for x in program.results]

    def _entered(self, eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
        params = eqn.params
        if eqn.primitive in _WITH_RULES:
            params = dict(eqn.primitive.get_bind_params(params))
            primal, *rules = params.pop("subfuns")
            body = functools.partial(self._evaluate, eqn.params["call_jaxpr"])
            primal = linear_util.wrap_init(body, debug_info=primal.debug_info)
            rules = [self._rule(rule) if self.rewrites_rules else rule for rule in rules]
            return eqn.primitive.bind(*operands, subfuns=(primal, *rules), **params)
        if graph.is_high_level(eqn):
            expanded = jax.custom_jvp(lambda *xs: self._evaluate(graph.expansion(eqn), *xs))
            expanded.defjvp(functools.partial(jax.jvp, lambda *xs: list(bind(eqn, xs))))
            return expanded(*operands)
        if eqn.primitive.name == "shard_map":  # Its body can be traced only under its mesh.
            return jax.shard_map(
                lambda *shards: tuple(self._evaluate(params["jaxpr"], *shards)),
                mesh=params["mesh"],
                in_specs=tuple(params["in_specs"]),
                out_specs=tuple(params["out_specs"]),
                axis_names=params["newly_manual_axes"],
                check_vma=params["check_vma"],
            )(*operands)
        rewritten = {name: self._parameter(value) for name, value in params.items()}
        return bind(eqn.replace(params=rewritten), operands)

    def _rule(self, rule: linear_util.WrappedFun) -> linear_util.WrappedFun:
        def rewritten(*arguments: Any) -> Any:
            return self(rule.call_wrapped, *tracing.split((arguments, {})))

        return linear_util.wrap_init(rewritten, debug_info=rule.debug_info)

    def _parameter(self, value: Any) -> Any:
        if isinstance(value, tuple) and any(map(graph.is_jaxpr, value)):
            items = map(self._parameter, value)
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if not graph.is_jaxpr(value) or not any(map(self._changes, graph.opened(value).eqns)):
            return value
        types = [var.aval for var in graph.opened(value).invars]
        closed = jax.make_jaxpr(lambda *xs: self._evaluate(value, *xs))(*types)
        return closed if isinstance(value, core.ClosedJaxpr) else closed.jaxpr
