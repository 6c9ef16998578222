"""The call that is being tuned: how to run it under a choice, and whether two runs agree."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend_ops._programs import graph, substitution
from jax_ascend_ops._programs.calling import tracing
from jax_ascend_ops._programs.tuning.choices import Choice
from jax_ascend_ops._programs.tuning.racing import Run

# How far a candidate may be from the plain result, by the norm, for the program's shortest floats.
# Both have rounding errors, which a gradient or a long loop magnifies.
_AGREEMENT = {8: 1e-9, 4: 1e-3, 2: 5e-2, 1: 0.25}


class Subject:
    """A function with its arguments.

    Attributes:
      closed: Its program.
      jitted: Whether `jax.jit` can take it. If not, as with a string argument or a Flax NNX model,
        our wrappers take its place.
    """

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._fn = fn
        self.closed, self._arrays = tracing.with_values("tune", fn, args, kwargs)
        self._references = [
            x for x in (*self._arrays, *self.closed.consts) if isinstance(x, jax.Ref)
        ]
        self._initial = [reference[...] for reference in self._references]
        self._tolerance = _AGREEMENT[_shortest(self.closed.jaxpr)]
        self.jitted = not tracing.holds_model(fn, args, kwargs) and _is_jittable(fn, args, kwargs)
        if self.jitted:
            self._args, self._kwargs = jax.tree.map(_on_device, (args, kwargs))

    def function(self, choice: Choice) -> Any:
        """What the user gets."""
        if not self.jitted:
            return choice.wrapped(self._fn)
        fn = choice.wrapped(self._fn) if choice.only else self._fn
        plain = jax.jit(fn)
        return (
            _WithOptions(plain, jax.jit(fn, compiler_options=choice.options))
            if choice.wide
            else plain
        )

    def run(self, choice: Choice, function: Any) -> Run:
        """One call, which changes no Python object."""
        if self.jitted:
            return functools.partial(function, *self._args, **self._kwargs)
        rewritten = jax.jit(substitution.rewritten(self.closed, choice.policy))
        return functools.partial(rewritten, *self._arrays)

    def restore(self) -> None:
        for reference, value in zip(self._references, self._initial, strict=True):
            reference[...] = value

    def outcome(self, run: Run) -> list[jax.Array]:
        """The results and the final state of one call, from the initial state."""
        self.restore()
        results = jax.tree.leaves(run())
        return jax.block_until_ready([*results, *(each[...] for each in self._references)])

    def agree(self, plain: Sequence[jax.Array], ours: Sequence[jax.Array]) -> bool:
        """Whether ours is near the plain result wherever that is finite, and has its integers."""
        sizes = np.array([_compared(a, b) for a, b in zip(plain, ours, strict=True)]).reshape(-1, 2)
        # A result that is zero but for rounding errors is judged by the size of the others.
        floor = self._tolerance * sizes[:, 1].max(initial=0)
        return bool((sizes[:, 0] <= self._tolerance * (sizes[:, 1] + floor)).all())


def _compared(plain: jax.Array, ours: jax.Array) -> tuple[float, float]:
    """The root mean square of their difference, and of the plain result."""
    if jax.dtypes.issubdtype(plain.dtype, jax.dtypes.prng_key):
        plain, ours = jax.random.key_data(plain), jax.random.key_data(ours)
    a, b = np.asarray(plain), np.asarray(ours)
    if not jnp.issubdtype(a.dtype, jnp.inexact):
        return 0.0 if np.array_equal(a, b) else np.inf, 0.0
    with np.errstate(all="ignore"):
        a, b = (x.astype(complex if a.dtype.kind == "c" else float) for x in (a, b))
        finite = np.isfinite(a)
        difference, size = (np.linalg.norm(np.where(finite, x, 0).ravel()) for x in (b - a, a))
    scale = np.sqrt(max(a.size, 1))
    return float(difference / scale), float(size / scale)


def _shortest(jaxpr: Any) -> int:
    """The size in bytes of the narrowest floating type in a jaxpr."""
    dtypes = {getattr(var.aval, "dtype", bool) for eqn in jaxpr.eqns for var in eqn.outvars}
    own = [
        jnp.finfo(dtype).dtype.itemsize for dtype in dtypes if jnp.issubdtype(dtype, jnp.inexact)
    ]
    return min([8, *own, *(_shortest(body) for eqn in jaxpr.eqns for body in graph.bodies(eqn))])


def _on_device(x: Any) -> Any:
    return jax.device_put(x) if isinstance(x, np.ndarray) else x


def _is_jittable(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        jax.jit(fn).trace(*args, **kwargs)
    except Exception:  # Code that needs a value may fail in any way on a tracer.
        return False
    return True


class _WithOptions:
    """A jitted function whose compiler options are dropped inside another `jit`.

    Newer releases of jax ignore them there, and older ones raise.
    """

    def __init__(self, plain: Any, with_options: Any) -> None:
        self._plain, self._with_options = plain, with_options
        functools.update_wrapper(self, plain, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._with_options(*args, **kwargs)
        except ValueError as error:
            if "compiler_options" not in str(error):
                raise
        return self._plain(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_with_options"), name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)
