"""`reproducible`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar

import jax.numpy as jnp

from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._programs.calling import arguments, wrapping
from jax_ascend_ops._programs.ir.composite import Composite, Target
from jax_ascend_ops._programs.ir.program import Program
from jax_ascend_ops._programs.reproducible import coverage, digests, lowering, partial_sums, steps

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)


class Reproducible(Protocol[_P, _R]):
    """The type of the function that `reproducible` returns."""

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...

    def trace_digest(self, /, *args: _P.args, **kwargs: _P.kwargs) -> str:
        """A digest of the operations that this call traces. Nothing is run."""


@dataclasses.dataclass(frozen=True)
class _Fixed(Composite):
    """The steps are fixed only when they are lowered, after every transformation."""

    allowed: frozenset[str] = frozenset()
    name = "ascend_reproducible"
    batches_all = True

    def lower(self, closed: Any, operands: Sequence[Any], target: Target) -> Sequence[Any]:
        compiler.refuse_fast_math()
        # A derivative may hold steps that the function did not.
        coverage.check(closed, self.allowed)
        fixed = lowering.Fixing(self.allowed, target.is_one_cpu)(closed)
        results = map(jnp.asarray, fixed(*operands))
        served = *coverage.SERVED, "complex64"
        return [steps.one_nan(y) if y.dtype.name in served else y for y in results]


@dataclasses.dataclass(frozen=True)
class _Rewrite:
    allowed: frozenset[str]
    reads_constants = False

    def __call__(self, closed: Any) -> Program:
        program = partial_sums.complete_sums(closed)
        eqn = _Fixed(allowed=self.allowed).equation(program.with_consts_as_inputs())
        coverage.check(eqn.params["jaxpr"], self.allowed)
        return Program(program.inputs, [eqn], eqn.outvars, program.consts)


def reproducible(fn: Callable[_P, _R], *, allow: Iterable[str] = ()) -> Reproducible[_P, _R]:
    """`fn` with one possible result, to the bit, on any machine, batch size or mesh.

    Every sum and matrix product is its exact value rounded once, every other operation is rounded
    as it is written, functions are ours, and an FFT or a factorisation is one fixed algorithm. That
    holds under `grad` and `vmap` too. It serves float32, bfloat16, float16 and complex64, and takes
    several times as long as `jax.jit(fn)`.

    The result has a method `trace_digest(*args, **kwargs)`, which runs nothing. Where two releases
    of jax give the same digest, they trace the same operations, and so give the same bits.

    Args:
      fn: A function that JAX can trace. Its arguments are treated as by `substitute`.
      allow: The operations or dtypes that may stay as they are, such as "svd" or "float64". Any
        other that cannot be fixed raises a ValueError, which gives its line and its name.
    """
    arguments.check_callable("reproducible", fn)
    names = (
        [allow] if isinstance(allow, str) else list(allow) if isinstance(allow, Iterable) else [0]
    )
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'allow takes names, as in ("svd", "float64"), not {allow!r}')
    wrapper: Any = wrapping.transformed(fn, functools.partial(_Rewrite, frozenset(map(str, names))))
    wrapper.trace_digest = functools.partial(_trace_digest, fn)
    return wrapper


def _trace_digest(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    return digests.of_program(arguments.Call(fn, args, kwargs).trace())[:16]
