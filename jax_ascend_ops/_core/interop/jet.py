"""The rule by which `jax.experimental.jet` takes a Taylor series through an operator."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jax_ascend_ops._core import primitive
from jax_ascend_ops._core.definition import Function, Point
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import jaxprs, traces

Series = list[Array]  # The coefficients of 1, t, t², and so on.


@functools.cache
def register() -> None:
    from jax.experimental import jet

    jet.jet_rules[primitive.kernel_p] = _rule  # type: ignore[assignment]
    bind = primitive.kernel_p.bind_with_trace

    @primitive.kernel_p.def_bind_with_trace
    def _(trace: Any, operands: Sequence[Any], *rest: Any) -> Any:
        escaped = any(isinstance(x, jet.JetTracer) for x in operands)
        if escaped and not _is_among(traces.around(trace)):
            raise NotImplementedError(
                "jet cannot enter a custom_jvp function, and this operator was traced as one, by "
                "a jit that ran before jet did; call jet under jax.disable_jit(), or leave that "
                "jit out and put one around jet"
            )
        return bind(trace, operands, *rest)


def is_tracing() -> bool:
    return _is_among(traces.current())


def _is_among(found: Iterable[Any]) -> bool:
    from jax.experimental import jet

    return any(isinstance(trace, jet.JetTrace) for trace in found)


@dataclasses.dataclass
class _Point(Point):
    """A point at which other functions of the same operands are looked up."""

    kernel: Kernel
    operands: Sequence[Array]
    extras: Sequence[Array]
    known: Callable[[Function], Sequence[Array]]

    @property
    def results(self) -> Sequence[Array]:
        return self.known(self.kernel.function)

    def __call__(self, function: Function, *operands: Array) -> Array:
        if not operands:
            return self.known(function)[0]
        return primitive.bind(self.kernel.for_derivative(function, primal=False), *operands)[0]


def _rule(primals: Sequence[Array], series: Sequence[Series], *, kernel: Kernel) -> Any:
    """Integrates y' = f'(x) · x' term by term: n terms of y need only n - 1 of the slope."""
    arity = kernel.function.arity
    paths = [[x, *terms] for x, terms in zip(primals[:arity], series, strict=False)]
    speeds = [[k * term for k, term in enumerate(path) if k] for path in paths]

    @functools.cache
    def expand(function: Function, order: int) -> list[Series]:
        own = kernel.for_derivative(function, primal=False)
        if order == 0:
            return [[y] for y in primitive.bind(own, *primals)]
        needed = _functions_in_slope(own, primals[:arity], primals[arity:])

        def rates(operands: Any, speeds: Any, known: Any) -> list[Array]:
            point = _Point(own, operands, primals[arity:], lambda f: known[needed.index(f)])
            return point.chain_rule(function, speeds)

        known = [expand(f, order - 1) for f in needed]
        slopes = _last_terms(rates, (paths, speeds, known), order - 1)
        lower = expand(function, order - 1)
        return [[*terms, slope / order] for terms, slope in zip(lower, slopes, strict=True)]

    results = expand(kernel.function, len(series[0]))
    return [terms[0] for terms in results], [terms[1:] for terms in results]


def _functions_in_slope(
    kernel: Kernel, operands: Sequence[Array], extras: Sequence[Array]
) -> list[Function]:
    needed: dict[Function, None] = {}

    def probe(*operands: Array) -> list[Array]:
        def note(function: Function) -> Sequence[Array]:
            needed[function] = None
            return [operands[0]] * len(function.results)

        return _Point(kernel, operands, extras, note).chain_rule(kernel.function, operands)

    jax.eval_shape(probe, *operands)
    return list(needed)


def _last_terms(fn: Callable[..., list[Array]], arguments: Any, order: int) -> list[Array]:
    """The coefficient of t^order in each of `fn`'s results, for nested lists of series."""
    from jax.experimental import jet

    def is_series(node: Any) -> bool:
        return isinstance(node, list) and bool(node) and not isinstance(node[0], list)

    series, structure = jax.tree.flatten(arguments, is_leaf=is_series)
    primals = [terms[0] for terms in series]

    def flat(*values: Array) -> list[Array]:
        return fn(*jax.tree.unflatten(structure, values))

    if order == 0:
        return flat(*primals)
    smooth = _with_fixed_conditions(flat, primals)
    _, results = jet.jet(
        smooth, primals, [s[1 : order + 1] for s in series], factorial_scaled=False
    )
    return [terms[-1] for terms in results]


def _with_fixed_conditions(fn: Callable[..., Any], primals: Sequence[Array]) -> Callable[..., Any]:
    """`fn`, with its integers and bools fixed as at `primals`: `jet` has no rules for bits."""
    closed = jax.make_jaxpr(fn)(*primals)
    values = jaxprs.inputs(closed, primals)
    jaxprs.run(closed.eqns, values, {})
    fixed: dict[core.JaxprEqn, jaxprs.Step] = {
        eqn: functools.partial(_unchanging, [values[y] for y in eqn.outvars])
        for eqn in closed.eqns
        if not any(jnp.issubdtype(values[y].dtype, jnp.inexact) for y in eqn.outvars)
    }
    fixed |= {
        eqn: functools.partial(_without_its_rule, eqn)
        for eqn in closed.eqns
        if eqn.primitive is core.primitives.custom_jvp_call_p
    }
    return lambda *arguments: jaxprs.evaluate(closed, arguments, fixed)


def _without_its_rule(eqn: core.JaxprEqn, read: jaxprs.Read) -> list[Array]:
    """`jet` cannot enter a `custom_jvp` function, so its body runs in its place."""
    return jaxprs.evaluate(eqn.params["call_jaxpr"], list(map(read, eqn.invars)))


def _unchanging(results: list[Array], _: jaxprs.Read) -> list[Array]:
    return results
