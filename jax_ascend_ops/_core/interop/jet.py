"""The rule by which `jax.experimental.jet` takes a Taylor series through an operator."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jax_ascend_ops._core import primitive
from jax_ascend_ops._core.definition import Function
from jax_ascend_ops._core.dispatch import Kernel

Series = list[Array]  # The coefficients of 1, t, t², and so on.


@functools.cache
def register() -> None:
    from jax.experimental import jet

    jet.jet_rules[primitive.kernel_p] = _rule  # type: ignore[assignment]
    bind = primitive.kernel_p.bind_with_trace

    @primitive.kernel_p.def_bind_with_trace
    def _(trace: Any, operands: Sequence[Any], *rest: Any) -> Any:
        if not isinstance(trace, jet.JetTrace) and any(
            isinstance(x, jet.JetTracer) and not is_tracing_in(trace) for x in operands
        ):
            raise NotImplementedError(
                "jet cannot enter a custom_jvp function, and this operator was traced as one, by "
                "a jit that ran before jet did; call jet under jax.disable_jit(), or leave that "
                "jit out and put one around jet"
            )
        return bind(trace, operands, *rest)


def is_tracing() -> bool:
    with core.take_current_trace() as trace:
        return is_tracing_in(trace)


def is_tracing_in(trace: Any) -> bool:
    from jax.experimental import jet

    while trace is not None and not isinstance(trace, jet.JetTrace):
        trace = getattr(trace, "parent_trace", None)
    return trace is not None


@dataclasses.dataclass
class _Point:
    """A `definition.Point` at which other functions of the same operands are looked up."""

    kernel: Kernel
    operands: Sequence[Array]
    known: Callable[[Function], Sequence[Array]]

    @property
    def results(self) -> Sequence[Array]:
        return self.known(self.kernel.function)

    @property
    def x(self) -> Array:
        return self.operands[0]

    @property
    def y(self) -> Array:
        return self.results[0]

    def __call__(self, function: Function, *operands: Array) -> Array:
        if not operands:
            return self.known(function)[0]
        return primitive.bind(dataclasses.replace(self.kernel, function=function), *operands)[0]

    def rates(self, speeds: Sequence[Array]) -> list[Array]:
        """How fast the results change, if the operands change at these speeds."""
        function = self.kernel.function
        terms = [partial(self, t) for partial, t in zip(function.partials, speeds, strict=True)]
        by_result = zip(*terms, strict=True) if function.parts else [terms]
        return [functools.reduce(jnp.add, parts) for parts in by_result]


def _rule(primals: Sequence[Array], series: Sequence[Series], *, kernel: Kernel) -> Any:
    """Integrates y' = f'(x) · x' term by term: n terms of y need only n - 1 of the slope."""
    arity = kernel.function.arity
    paths = [[x, *terms] for x, terms in zip(primals[:arity], series, strict=False)]
    speeds = [[k * term for k, term in enumerate(path) if k] for path in paths]

    @functools.cache
    def expand(function: Function, order: int) -> list[Series]:
        own = dataclasses.replace(kernel, function=function)
        if order == 0:
            return [[y] for y in primitive.bind(own, *primals)]
        needed = _functions_in_slope(own, primals[:arity])

        def rates(operands: Any, speeds: Any, known: Any) -> list[Array]:
            return _Point(own, operands, lambda f: known[needed.index(f)]).rates(speeds)

        known = [expand(f, order - 1) for f in needed]
        slopes = _last_terms(rates, (paths, speeds, known), order - 1)
        lower = expand(function, order - 1)
        return [[*terms, slope / order] for terms, slope in zip(lower, slopes, strict=True)]

    results = expand(kernel.function, len(series[0]))
    return [terms[0] for terms in results], [terms[1:] for terms in results]


def _functions_in_slope(kernel: Kernel, operands: Sequence[Array]) -> list[Function]:
    needed: dict[Function, None] = {}

    def probe(*operands: Array) -> list[Array]:
        def note(function: Function) -> Sequence[Array]:
            needed[function] = None
            return [operands[0]] * len(function.results)

        return _Point(kernel, operands, note).rates(operands)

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
    jaxpr = closed.jaxpr

    def read(values: dict[Any, Array], atoms: Sequence[Any]) -> list[Array]:
        return [x.val if isinstance(x, core.Literal) else values[x] for x in atoms]

    def run(arguments: Sequence[Array], fixed: dict[Any, Array]) -> dict[Any, Array]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments]))  # noqa: B905
        values |= fixed
        for eqn in jaxpr.eqns:
            if not all(var in fixed for var in eqn.outvars):
                operands = read(values, eqn.invars)
                y = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
                values.update(zip(eqn.outvars, jax.tree.leaves(y), strict=True))
        return values

    fixed = {v: y for v, y in run(primals, {}).items() if not jnp.issubdtype(y.dtype, jnp.inexact)}
    return lambda *arguments: read(run(arguments, fixed), jaxpr.outvars)
