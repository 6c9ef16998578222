"""`reproducible`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jax_ascend_ops._programs.calling import tracing
from jax_ascend_ops._programs.reproducing import coverage, digests, whole


@dataclasses.dataclass(frozen=True)
class _Reproducing:
    allowed: frozenset[str]

    def __call__(
        self, fn: Callable[..., Any], call: tracing.Skeleton, arrays: Sequence[Any]
    ) -> Any:
        closed, skeleton = tracing.trace(fn, call, arrays)
        coverage.check(closed.jaxpr, self.allowed)
        return skeleton.filled(whole.bind(closed, arrays, self.allowed))


def reproducible(fn: Callable[..., Any], *, allow: Iterable[str] = ()) -> Any:
    """`fn` with one possible result, to the bit, on any machine, batch size or mesh.

    Every sum and matrix product is its exact value rounded once, every other operation is rounded
    as it is written, and functions are ours. That holds under `grad` and `vmap` too. It serves
    float32, bfloat16 and float16, and takes several times as long as `jax.jit(fn)`.

    The result has a method `trace_digest(*args, **kwargs)`, which runs nothing. Where two releases
    of jax give the same digest, they trace the same operations, and so give the same bits.

    Args:
      fn: A function that JAX can trace. Its arguments are treated as by `substitute`.
      allow: The operations or dtypes that may stay as they are, such as "fft" or "float64". Any
        other that cannot be fixed raises a ValueError, which gives its line and its name.
    """
    tracing.check_callable("reproducible", fn)
    names = (
        [allow] if isinstance(allow, str) else list(allow) if isinstance(allow, Iterable) else [0]
    )
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'allow takes names, as in ("fft", "float64"), not {allow!r}')
    wrapper: Any = tracing.transformed(fn, _Reproducing(frozenset(map(str, names))))
    wrapper.trace_digest = functools.partial(_trace_digest, fn)
    return wrapper


def _trace_digest(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    closed, _ = tracing.with_arguments(tracing.trace, fn, args, kwargs)
    return digests.of_program(closed)[:16]
