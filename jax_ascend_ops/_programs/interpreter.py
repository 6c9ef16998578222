"""Runs a program with some equations replaced, inside control flow and derivative rules too."""

import abc
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend import core, linear_util
from jax.extend.core import JaxprEqn, primitives

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._jax.jaxprs import Read, Step, bind
from jax_ascend_ops._programs import graph, source_lines
from jax_ascend_ops._programs.calling import tracing
from jax_ascend_ops._programs.graph import Graph

_WITH_RULES = primitives.custom_jvp_call_p, primitives.custom_vjp_call_p
# Under JAX's upgrade flags, such as `jax_remat3`, these stand for `checkpoint`, `scan` and the
# functions with rules. Each is given with the parameters that hold its rules.
UPGRADED = {
    "RematTraced": (),
    "Scan3": (),
    "CustomJVPTraced": ("jvp_rule",),
    "CustomVJPTraced": ("fwd", "bwd"),
}


def under_mesh(eqn: JaxprEqn, body: Callable[..., Sequence[Any]], out_specs: Any) -> Any:
    """A `shard_map` like this one, of another body. Its steps can be traced only in there."""
    return jax.shard_map(
        lambda *shards: tuple(body(*shards)),
        mesh=eqn.params["mesh"],
        in_specs=tuple(eqn.params["in_specs"]),
        out_specs=out_specs,
        axis_names=eqn.params["newly_manual_axes"],
        check_vma=eqn.params["check_vma"],
    )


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
        """A step for every equation, which for most is `usual_step`."""

    def program(self, closed: Any, caller: Any) -> Graph:
        """The equations that are to get steps. `caller` is as for `graph.flattened`."""
        return graph.flattened(jaxprs.opened(closed), self._changes, self.replaces, caller=caller)

    def examines(self, eqn: JaxprEqn) -> bool:
        """Whether this equation may be replaced, alone or with its neighbours."""
        return self.replaces(eqn)

    def __call__(
        self, fn: Callable[..., Any], call: tracing.Skeleton, arrays: Sequence[Any]
    ) -> Any:
        closed, skeleton = tracing.trace(fn, call, arrays)
        try:
            return skeleton.filled(self.evaluate(closed, *arrays))
        except FloatingPointError as error:
            # Under `jax_debug_nans`, `jit` runs this again to find the line at fault, and then
            # drops the cause that holds it.
            raise error.with_traceback((error.__cause__ or error).__traceback__) from None

    def usual_step(self, eqn: JaxprEqn) -> Step:
        """Runs an equation that is not itself replaced, though what it holds may be."""
        run = self._entered if self._changes(eqn) else bind

        def step(read: Read) -> Sequence[Any]:
            return run(eqn, [read(x) for x in eqn.invars])

        return step

    def _changes(self, eqn: JaxprEqn) -> bool:
        has_rules = eqn.primitive in _WITH_RULES or UPGRADED.get(graph.title(eqn))
        if self.examines(eqn) or (self.rewrites_rules and has_rules):
            return True  # A rule is not traced until it is needed, so it might hold anything.
        inner = (inner for body in graph.bodies(eqn) for inner in body.eqns)
        return self.enters(eqn) and any(map(self._changes, inner))

    def evaluate(self, closed: Any, *arguments: Any, caller: Any = None) -> list[Any]:
        """The results of a jaxpr, rewritten."""
        program = self.program(closed, caller)
        read = jaxprs.run(program.eqns, jaxprs.inputs(closed, arguments), self.steps(program))
        return [read(x) for x in program.results]

    def _entered(self, eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
        params = eqn.params
        if eqn.primitive in _WITH_RULES:
            params = dict(eqn.primitive.get_bind_params(params))
            primal, *rules = params.pop("subfuns")
            built_in = source_lines.is_built_in(jaxprs.opened(eqn.params["call_jaxpr"]))
            caller = eqn.source_info.traceback if built_in else None
            body = functools.partial(self.evaluate, eqn.params["call_jaxpr"], caller=caller)
            primal = linear_util.wrap_init(body, debug_info=primal.debug_info)
            rules = [self._rule(rule) if self.rewrites_rules else rule for rule in rules]
            return eqn.primitive.bind(*operands, subfuns=(primal, *rules), **params)
        if graph.title(eqn) in UPGRADED:
            ((name, primitive),) = params.items()
            return bind(eqn.replace(params={name: self._upgraded(primitive)}), operands)
        if graph.is_high_level(eqn):
            expanded = jax.custom_jvp(lambda *xs: self.evaluate(graph.expansion(eqn), *xs))
            expanded.defjvp(functools.partial(jax.jvp, lambda *xs: list(bind(eqn, xs))))
            return expanded(*operands)
        if eqn.primitive.name == "shard_map":
            on_shards = functools.partial(self.evaluate, params["jaxpr"])
            return under_mesh(eqn, on_shards, tuple(params["out_specs"]))(*operands)
        rewritten = {name: self._parameter(value) for name, value in params.items()}
        return bind(eqn.replace(params=rewritten), operands)

    def _upgraded(self, primitive: Any) -> Any:
        """A copy of a high-level primitive, with its program and its rules rewritten."""
        params = {name: self._parameter(value) for name, value in primitive.params.items()}
        if traced := params.get("traced"):
            args, kwargs = traced.in_avals
            params["traced"] = jax.jit(self._function(traced)).trace(*args, **kwargs)
        for name in UPGRADED[type(primitive).__name__] * self.rewrites_rules:
            params[name] = self._function(params[name])
        rewritten = copy.copy(primitive)
        vars(rewritten).update(params, params=params)
        return rewritten

    def _function(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        def rewritten(*args: Any, **kwargs: Any) -> Any:
            return self(fn, *tracing.split((args, kwargs)))

        return rewritten

    def _rule(self, rule: linear_util.WrappedFun) -> linear_util.WrappedFun:
        return linear_util.wrap_init(self._function(rule.call_wrapped), debug_info=rule.debug_info)

    def _parameter(self, value: Any) -> Any:
        if isinstance(value, tuple) and any(map(graph.is_jaxpr, value)):
            items = map(self._parameter, value)
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if not graph.is_jaxpr(value) or not any(map(self._changes, jaxprs.opened(value).eqns)):
            return value
        types = [var.aval for var in jaxprs.opened(value).invars]
        closed = jax.make_jaxpr(lambda *xs: self.evaluate(value, *xs))(*types)
        return closed if isinstance(value, core.ClosedJaxpr) else closed.jaxpr
