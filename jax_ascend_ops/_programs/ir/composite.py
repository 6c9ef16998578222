"""The one primitive that keeps a body whole until the program is lowered.

Every transformation of it gives the same primitive, holding the transformed body. So the axes that
`vmap` adds, and the sums that `grad` does, are inside when the time comes to compile it.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Primitive, Var, new_jaxpr_eqn
from jax.interpreters import ad, batching, mlir

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._core import nan_checks
from jax_ascend_ops._core.interop import sparse
from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.ir import executables, source_lines, tracing, walking
from jax_ascend_ops._programs.ir.program import Program
from jax_ascend_ops._programs.ir.rewriting import Descent, Macro

composite_p = Primitive("ascend_composite")
composite_p.multiple_results = True

# What has been derived from each body, so that to transform it again traces nothing.
_derived: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


class Target(NamedTuple):
    """What a program is being lowered for."""

    platforms: Sequence[str]
    is_one_cpu: bool


@dataclasses.dataclass(frozen=True)
class Composite:
    """A body that is compiled as one. A subclass has a reason of its own to keep a body whole.

    Attributes:
      donated: The positions of the operands that a call outside `jit` may overwrite.
      options: The compiler options of such a call, as pairs.
      name: What the table of kinds, and messages, call it.
      recomputes: Whether a derivative computes the body's steps again, and stores none of them.
      needs_x64: Whether 64-bit types are on while it is lowered.
      batches_all: Whether `vmap` gives every result an axis, to keep a gradient's sums inside.
    """

    donated: tuple[int, ...] = ()
    options: tuple[Any, ...] = ()
    name: ClassVar[str] = "ascend_call"
    recomputes: ClassVar[bool] = False
    needs_x64: ClassVar[bool] = False
    batches_all: ClassVar[bool] = False

    def __call__(self, closed: Any, *operands: Any) -> Sequence[Any]:
        """Applies a closed jaxpr. What it closes over becomes an operand."""
        if closed.consts:
            operands = *closed.consts, *operands
            closed = Program.of(closed).with_consts_as_inputs().traced()
        return composite_p.bind(*operands, jaxpr=closed, composite=self)

    def equation(self, body: Program, outvars: Sequence[Var] | None = None) -> JaxprEqn:
        """An equation that applies `body` to its own inputs."""
        closed = body.traced()
        results = [Var(aval) for aval in closed.out_avals] if outvars is None else list(outvars)
        params = {"jaxpr": closed, "composite": self}
        return new_jaxpr_eqn(list(body.inputs), results, _applied_p, params, closed.effects)

    def lower(self, closed: Any, operands: Sequence[Any], target: Target) -> Sequence[Any]:
        """The results in a program that no transformation will follow."""
        return jaxprs.evaluate(closed, operands)


_applied_p = Macro("ascend_composite", lambda *xs, jaxpr, composite: composite(jaxpr, *xs))


def _evaluate(*operands: Any, jaxpr: Any, composite: Composite) -> Sequence[Any]:
    found, donated = _derived.setdefault(jaxpr, {}), composite.donated
    if donated and len(set(map(id, operands))) < len(operands):  # A buffer may be given only once.
        donated = tuple(i for i in donated if sum(x is operands[i] for x in operands) == 1)

    def run() -> Sequence[Any]:
        if (composite, donated) not in found:
            whole = tracing.jaxpr_of(functools.partial(composite, jaxpr), jaxpr.in_avals)
            whole = jaxpr if type(composite) is Composite else whole
            found[composite, donated] = executables.prepared(whole, donated, composite.options)
        return found[composite, donated](*operands)

    return nan_checks.checked_outside(composite.name, run)


def _call(
    composite: Composite, jaxpr: Any, purpose: Hashable, fn: Any, operands: Sequence[Any]
) -> tuple[Any, list[bool]]:
    """`fn(*operands)` kept whole, and which of its arrays are plain zeros.

    A tangent or a cotangent like that must stay symbolic, or 0 times infinity would give NaN.
    `fn` is derived from `jaxpr` for this purpose, and is traced only the first time.
    """
    types, found = tuple(map(jax.typeof, operands)), _derived.setdefault(jaxpr, {})
    if (traced := found.get((purpose, types))) is None:
        with jax.enable_x64(jax.enable_x64.value or any(map(jaxprs.is_64_bit, types))):
            closed, skeleton = tracing.trace(fn, operands, "composite")
        program = Program.of(closed)
        traced = closed, skeleton, list(map(program.is_zero, program.results))
        if not any(isinstance(x, jax.core.Tracer) for x in closed.consts):
            found[purpose, types] = traced
    closed, skeleton, zeros = traced
    return skeleton.filled(dataclasses.replace(composite, donated=())(closed, *operands)), zeros


def _merged(chosen: Sequence[bool], picked: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """`others`, with the items of `picked` in turn where `chosen` is set."""
    rest = iter(picked)
    return [next(rest) if flag else x for flag, x in zip(chosen, others, strict=True)]


def _picked(chosen: Sequence[bool], items: Sequence[Any]) -> list[Any]:
    return [x for flag, x in zip(chosen, items, strict=True) if flag]


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any, composite: Any) -> Any:
    """One call gives the results and any residuals, and a second, linear one reads those."""
    moving = tuple(not isinstance(t, ad.Zero) for t in tangents)
    inexact = [jnp.issubdtype(y.dtype, jnp.inexact) for y in jaxpr.out_avals]
    call, count = functools.partial(_call, composite, jaxpr), len(operands)

    def varied(fixed: Sequence[Any], *xs: Any) -> Any:
        body = silent(jaxpr) if composite.recomputes and jaxpr.effects else Program.of(jaxpr)
        ys = body(*_merged(moving, xs, fixed))
        return _picked(inexact, ys), ys

    def forward(*xs: Any) -> Any:
        fn = functools.partial(varied, xs)
        _, linear, ys = jax.linearize(fn, *_picked(moving, xs), has_aux=True)
        places = {id(x): _Operand(i) for i, x in enumerate(xs)}  # So that they are not copied.
        return ys, jax.tree.map(lambda x: places.get(id(x), x), linear)

    def again(*xs: Any) -> Any:
        fn, starts = functools.partial(varied, xs[:count]), _picked(moving, xs[:count])
        return jax.jvp(fn, tuple(starts), xs[count:], has_aux=True)[1]

    def from_residuals(*xs: Any) -> Any:
        return skeleton.filled(xs)(*xs[len(residuals) :])

    if composite.recomputes:
        results, residuals, slopes = composite(jaxpr, *operands), operands, again
    else:
        (results, linear), _ = call(("forward", moving), forward, operands)
        linear = jax.tree.map(lambda x: operands[x.index] if type(x) is _Operand else x, linear)
        (skeleton, residuals), slopes = tracing.split(linear), from_residuals
    arguments = [*residuals, *_picked(moving, tangents)]
    found = _unless_zero(*call(("tangents", moving), slopes, arguments)) if any(inexact) else []
    pairs = zip(_merged(inexact, found, [None] * len(inexact)), jaxpr.out_avals, strict=True)
    return results, [ad.Zero(y.to_tangent_aval()) if t is None else t for t, y in pairs]


def silent(closed: Any, _: Any = None) -> Callable[..., list[Any]]:
    """A body without its prints, to be computed once more."""
    descent = Descent(silent, lambda eqn: bool(eqn.effects), lambda eqn: bool(eqn.effects))
    program = Program.of(closed)
    steps = {e: step for e, step in descent.steps(program).items() if walking.bodies(e)}
    for eqn in walking.with_effects(program.eqns):
        if not eqn.primitive.name.startswith("debug_"):
            line = source_lines.line_of(eqn.source_info.traceback)
            raise ValueError(
                f"a derivative of this program computes it again, which would repeat its "
                f"`{eqn.primitive}` at {line}; take the derivative inside the wrapper"
            )
        steps[eqn] = lambda _: []
    return functools.partial(program, steps=steps)


class _Operand:
    """Stands for a residual that is one of the operands."""

    def __init__(self, index: int) -> None:
        self.index = index


def _transpose(cotangents: Sequence[Any], *operands: Any, jaxpr: Any, composite: Any) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, operands))
    fixed, nothing = [not flag for flag in linear], [None] * len(linear)
    known, types = _picked(fixed, operands), [x.aval for x in _picked(linear, operands)]
    given = tuple(not isinstance(t, ad.Zero) for t in cotangents)

    def backward(*arguments: Any) -> Any:
        def forward(*xs: Any) -> list[Any]:
            operands = _merged(linear, xs, _merged(fixed, arguments, nothing))
            return _picked(given, jaxprs.evaluate(jaxpr, operands))

        return jax.linear_transpose(forward, *types)(list(arguments[len(known) :]))

    if not any(given):
        return list(nothing)
    arguments = [*known, *_picked(given, cotangents)]
    found = _call(composite, jaxpr, ("cotangents", linear, given), backward, arguments)
    return _merged(linear, _unless_zero(*found), nothing)


def _unless_zero(arrays: Sequence[Any], zeros: Sequence[bool]) -> list[Any]:
    return [None if zero else x for x, zero in zip(arrays, zeros, strict=True)]


def _batch(axis: Any, operands: Sequence[Any], dims: Any, *, jaxpr: Any, composite: Any) -> Any:
    named = any(getattr(effect, "name", None) == axis.name for effect in jaxpr.effects)
    if not named and all(dim is None for dim in dims):
        return composite(jaxpr, *operands), [None] * len(jaxpr.out_avals)
    options = {"axis_name": axis.name, "axis_size": axis.size, "spmd_axis_name": axis.spmd_name}

    def parted(*xs: Any) -> tuple[dict[int, Any], dict[int, Any]]:
        """The results that have the new axis, and the others, by their places."""
        ys = dict(enumerate(jaxprs.evaluate(jaxpr, xs)))
        shared = {i: y for i, y in ys.items() if getattr(y, "batch_dim", None) is None}
        shared = {} if composite.batches_all else shared
        return {i: y for i, y in ys.items() if i not in shared}, shared

    batched = jax.vmap(parted, tuple(dims), (0, None), **options)
    purpose = *dims, *options.values(), composite.batches_all
    (own, shared), _ = _call(composite, jaxpr, purpose, batched, operands)
    results, places = own | shared, range(len(jaxpr.out_avals))
    return [results[i] for i in places], [0 if i in own else None for i in places]


def _without_high_level_steps(*operands: Any, jaxpr: Any, composite: Any) -> Sequence[Any]:
    return composite(jax.jit(Program.of(jaxpr)).trace(*operands).lojax.jaxpr, *operands)


def _lower(on_cpu: bool, context: Any, *operands: Any, jaxpr: Any, composite: Any) -> Any:
    axes = context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        alone = set(axes.manual_axes) >= set(axes.mesh.axis_names)
    else:
        alone = getattr(axes, "num_devices", None) == 1
    alone &= on_cpu and not compiler.has_explicit_axes(*context.avals_in)
    target = Target(context.platforms or context.module_context.platforms, alone)
    with jax.enable_x64(jax.enable_x64.value or composite.needs_x64):
        return mlir.lower_fun(lambda *xs: composite.lower(jaxpr, xs, target))(context, *operands)


composite_p.def_impl(_evaluate)
composite_p.def_effectful_abstract_eval(lambda *_, jaxpr, **__: (jaxpr.out_avals, jaxpr.effects))
composite_p.to_lojax = _without_high_level_steps  # type: ignore[method-assign]
ad.primitive_jvps[composite_p] = _jvp
ad.primitive_transposes[composite_p] = _transpose
batching.fancy_primitive_batchers[composite_p] = _batch
mlir.register_lowering(composite_p, functools.partial(_lower, True), platform="cpu")
mlir.register_lowering(composite_p, functools.partial(_lower, False))
sparse.CALLS.append(composite_p)
