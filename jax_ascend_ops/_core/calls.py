"""Takes a public call down to the primitive.

On the way, the call passes through option checks, one `jit`, promotion, `custom_jvp`, and a chip's
blocks if `soc` is given.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jax_ascend_ops._core import derivatives, interop, modes, nan_checks, primitive, promotion
from jax_ascend_ops._core.definition import Operator, PreparedOperands
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._core.modes import Mode
from jax_ascend_ops._jax import features
from jax_ascend_ops._tiling import running, schemes
from jax_ascend_ops._tiling.chips import Soc, resolve_soc

SocLike = str | Soc | None
_Public = TypeVar("_Public", bound=Callable[..., object])

_jitted: dict[tuple[Operator, Mode, SocLike, bool, bool], Callable[..., Any]] = {}


def public(operator: Operator, *variants: Operator) -> Callable[[_Public], _Public]:
    """Marks the function that users call, and ends its docstring with a list of its arguments."""

    def mark(function: _Public) -> _Public:
        if "Args:" not in (summary := inspect.getdoc(function) or ""):
            function.__doc__ = "\n".join([summary, "", "Args:", *_arguments(operator, function)])
        function.operator = operator  # type: ignore[attr-defined]
        function.variants = variants  # type: ignore[attr-defined]
        function.__module__ = "jax_ascend_ops"  # So that a pickle outlives a move of its file.
        return function

    return mark


def _arguments(operator: Operator, function: Callable[..., object]) -> list[str]:
    lines = [
        f"  {name}: A real{' or complex' * operator.takes_complex} array or scalar."
        for name in function.__code__.co_varnames[: operator.arity]
    ]
    if not operator.exact:
        bound = functools.partial(operator.bound, dtype="float32")
        reach = f", for |x| ≤ {operator.fast_limit:.0e}" * math.isfinite(operator.fast_limit)
        lines += [
            "  mode: The error allowed, given here for float32.",
            f'    "high_precision": {bound("high_precision"):g} ULP on the CPU, '
            f"{bound('high_precision', platform='accelerator'):g} elsewhere.",
            f'    "portable": {bound("portable"):g} ULP, in 32-bit arithmetic on every device.',
            f'    "high_performance": {bound("high_performance"):g} ULP{reach}.',
        ]
    if modes.ROUNDED in operator.modes:
        lines.append(f'    "{modes.ROUNDED}": 0.5 ULP, so the same bits on any CPU or GPU.')
    return [*lines, "  soc: An Ascend chip's name or a `tiling.Soc`, to run in its blocks."]


def call(operator: Operator, mode: Mode, soc: SocLike, *arguments: Any) -> Any:
    """Applies an operator, as its public function does."""
    try:
        return _function(operator, mode, soc)(*arguments)
    except TypeError:
        for x in arguments:
            promotion.check_byte_order(operator.name, x)
        raise


def planned_call(operator: Operator, mode: Mode, *arguments: Any, in_row: bool) -> Any:
    """Applies an operator for a pass that sees the whole program, and chooses what is stored."""
    return _function(operator, mode, None, True, in_row)(*arguments)


def _function(
    operator: Operator, mode: Mode, soc: SocLike, planned: bool = False, in_row: bool = False
) -> Callable[..., Any]:
    key = operator, mode, soc, planned, in_row
    if bind := interop.special_bind():  # A new `jit`, which has no earlier trace to reuse.
        return _build(*key, bind)
    try:
        return _jitted[key]
    except (KeyError, TypeError):  # New options, or unhashable ones that the checks will name.
        function = _jitted[key] = _at_the_callers_line(_build(*key, None))
        return function


def _at_the_callers_line(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with a NaN that it gives blamed on each caller's own line.

    Equations inside a `jit` keep the line of its first trace, unless the `jit` is inlined.
    """

    def checked(*arguments: Any) -> Any:
        return nan_checks.witnessed(function(*arguments))

    checked.__name__ = checked.__qualname__ = function.__name__
    return jax.jit(checked, inline=features.INLINE_EARLY)


def _build(
    operator: Operator,
    mode: Mode,
    soc: SocLike,
    planned: bool,
    in_row: bool,
    bind: interop.Bind | None,
) -> Callable[..., Any]:
    modes.check_mode(mode)
    blocks = None if soc is None else (operator.scheme, resolve_soc(soc))
    prepare = operator.prepare or functools.partial(_promoted, operator)

    def function(*arguments: Any) -> Any:
        operands, weak, layout = prepare(*arguments)
        operator.check_mode(mode, operands[0].dtype)
        with promotion.keeping_64_bits(operands[0]):
            kernel = Kernel(operator, mode, layout, planned, in_row=in_row)
            results = (
                bind(kernel, *operands) if bind else _differentiable(kernel, blocks, *operands)
            )
            if weak:
                results = tuple(map(promotion.weakened, results))
        return results if operator.parts else results[0]

    function.__name__ = function.__qualname__ = operator.name
    return jax.jit(function, inline=features.INLINE_EARLY) if bind else jax.jit(function)


def _promoted(operator: Operator, *arguments: Any) -> PreparedOperands:
    arrays = [promotion.as_array(operator.name, x) for x in arguments]
    with promotion.keeping_64_bits(*arrays):
        dtype, weak = promotion.common_type(arrays)
        if jnp.issubdtype(dtype, jnp.complexfloating) and not operator.takes_complex:
            raise TypeError(
                f"{operator.name} takes real input, not {dtype}; "
                "help() on an operator says whether it takes complex input, as cos and cosh do"
            )
        return PreparedOperands([x.astype(operator.promote(dtype)) for x in arrays], weak)


_Blocks = tuple[schemes.Scheme, Soc] | None


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiable(kernel: Kernel, blocks: _Blocks, *operands: Array) -> tuple[Array, ...]:
    run = functools.partial(primitive.bind, kernel)
    return run(*operands) if blocks is None else running.run_operator(run, *blocks, *operands)


@functools.partial(_differentiable.defjvp, symbolic_zeros=True)
def _(kernel: Kernel, blocks: _Blocks, operands: Sequence[Array], tangents: Sequence[Any]) -> Any:
    def run(kernel: Kernel, *operands: Array) -> Sequence[Array]:
        return _differentiable(kernel, blocks, *operands)

    given = [None if isinstance(t, SymbolicZero) else t for t in tangents]
    results, totals = derivatives.jvp(run, kernel, operands, given)
    zero = SymbolicZero(jax.typeof(results[0]).to_tangent_aval())
    return results, tuple(zero if total is None else total for total in totals)
