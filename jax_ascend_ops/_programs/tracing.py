"""From a Python call to a jaxpr: which arguments are traced, and when a trace is reused."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

_T = TypeVar("_T")


def _is_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSUMm" and leaf.dtype != jax.dtypes.float0
    return isinstance(leaf, jax.Array | jax.core.Tracer | jax.Ref | jax.ShapeDtypeStruct)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Skeleton:
    """A pytree without its arrays. None, which is never a leaf, marks their places."""

    structure: Any
    leaves: tuple[Any, ...]

    def filled(self, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        return self.structure.unflatten([next(rest) if x is None else x for x in self.leaves])

    @functools.cached_property
    def _key(self) -> Hashable:
        """Tells 1 from True, and 0.0 from -0.0. What cannot be hashed equals nothing else."""
        values = [repr(x) if isinstance(x, float | complex) else x for x in self.leaves]
        key = self.structure, tuple(values), tuple(map(type, self.leaves))
        try:
            hash(key)
        except TypeError:
            return object()
        return key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Skeleton) and self._key == other._key


def split(tree: Any) -> tuple[Skeleton, list[Any]]:
    leaves, structure = jax.tree.flatten(tree)
    skeleton = Skeleton(structure, tuple(None if _is_array(x) else x for x in leaves))
    return skeleton, [x for x, kept in zip(leaves, skeleton.leaves, strict=True) if kept is None]


def trace(
    fn: Callable[..., Any], call: Skeleton, arrays: Sequence[Any]
) -> tuple[ClosedJaxpr, Skeleton]:
    """`fn` as a jaxpr from arrays to arrays, and the rest of its result.

    `call` and `arrays` are the two halves of `(args, kwargs)`.
    """
    skeletons = []

    def flat(*arrays: Any) -> list[Any]:
        args, kwargs = call.filled(arrays)
        skeleton, results = split(fn(*args, **kwargs))
        skeletons.append(skeleton)
        return results

    flat.__name__ = flat.__qualname__ = name_of(fn)
    return jax.make_jaxpr(flat)(*arrays), skeletons[0]


def name_of(fn: Callable[..., Any]) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def check_callable(user: str, fn: object) -> None:
    if not callable(fn):
        raise TypeError(f"{user} takes a function, not {type(fn).__name__}")


def with_arguments(
    run: Callable[[Skeleton, list[Any]], _T],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    need_values: set[Skeleton],
) -> _T:
    """Calls `run` on the two halves of `(args, kwargs)`.

    An argument that is a Python float tends to change from call to call, so it is traced, unless
    that fails; `need_values` remembers such calls. A float inside a pytree is part of a model's
    configuration, and libraries would take it for a parameter if it became an array.
    """
    exact, arrays = split((args, kwargs))
    if not any(type(x) in (float, complex) for x in (*args, *kwargs.values())):
        return run(exact, arrays)
    boxed = [_boxed(x) for x in args], {name: _boxed(x) for name, x in kwargs.items()}
    loose, values = split(boxed)
    if loose in need_values:
        return run(exact, arrays)
    try:
        return run(loose, values)
    except (TypeError, ValueError):  # JAX has several ways to say that it needs the value.
        pass
    result = run(exact, arrays)
    need_values.add(loose)
    return result


def _boxed(x: Any) -> Any:
    return jax.numpy.asarray(x) if type(x) in (float, complex) else x


# Takes a function, a call's skeleton and its arrays, and gives the function's result.
Transformation = Callable[[Callable[..., Any], Skeleton, Sequence[Any]], Any]

# By the identity of each function that is still alive, so that wrapping it again compiles nothing.
_compiled: dict[int, dict[Transformation, Callable[..., Any]]] = {}


def transformed(fn: Callable[..., Any], transformation: Transformation) -> Callable[..., Any]:
    """`fn` under a hashable transformation, which runs once for each signature, as under `jit`."""
    try:
        reference: Callable[[], Any] = weakref.ref(fn)
    except TypeError:
        fn = functools.partial(fn)
        reference = weakref.ref(fn)
    if id(fn) not in _compiled:
        weakref.finalize(fn, _compiled.pop, id(fn), None)

    def staged(call: Skeleton, arrays: list[Any]) -> tuple[Skeleton, list[Any]]:
        return split(transformation(reference(), call, arrays))

    staged.__name__ = staged.__qualname__ = name_of(fn)
    jitted = _compiled.setdefault(id(fn), {}).setdefault(transformation, jax.jit(staged))
    need_values: set[Skeleton] = set()

    @functools.wraps(fn, updated=())  # Its `__wrapped__` also keeps `fn` alive.
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        skeleton, results = with_arguments(jitted, args, kwargs, need_values)
        return skeleton.filled(results)

    return wrapper
