"""Refuses a call whose Python side effects would be lost, or would leave a tracer behind."""

import collections
import contextlib
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jax_ascend_ops._programs.calling import flax_nnx
from jax_ascend_ops._programs.ir import source_lines

# The search ends after so many objects. A tracer that it misses raises JAX's own error when used.
_MOST_OBJECTS = 10_000
_ATOMS: Any = (
    type(None) | int | float | complex | str | bytes | type | types.ModuleType
    | np.ndarray | np.generic | jax.Array | jax.core.Tracer | jax.Ref
)  # fmt: skip
_CONTAINERS = list | tuple | set | frozenset | collections.deque
# The objects of these packages are machinery, such as loggers, locks and meshes, and not data.
_MACHINERY = {"jax", "jaxlib", *sys.stdlib_module_names} - {"argparse", "types"}


class SideEffectError(RuntimeError):
    """The wrapped function does something besides computing its result."""


def _contents(x: Any) -> dict[Any, Any]:
    """What a container or an object holds, by key, index or attribute name."""
    if isinstance(x, dict | _CONTAINERS):
        items = x.items() if isinstance(x, dict) else enumerate(x)
        return dict(items) if len(x) <= _MOST_OBJECTS else {}
    if isinstance(x, types.MethodType):
        return {"__self__": x.__self__, "__func__": x.__func__}
    if isinstance(x, functools.partial):
        return {"func": x.func, "args": x.args, "keywords": x.keywords}
    if flax_nnx.is_node(x) or str(type(x).__module__).partition(".")[0] in _MACHINERY:
        return {}
    slots = (name for cls in type(x).__mro__ for name in vars(cls).get("__slots__", ()))
    own = {name: getattr(x, name) for name in slots if name[0] != "_" and hasattr(x, name)}
    return own | getattr(x, "__dict__", {})


def _closure(fn: types.FunctionType) -> Iterator[Any]:
    """What a function closes over and, if it is the user's own, the globals that it names."""
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    codes = [fn.__code__] * source_lines.is_users(fn.__code__.co_filename)
    for code in codes:
        codes += [x for x in code.co_consts if isinstance(x, types.CodeType)]
        yield from map(fn.__globals__.get, code.co_names)


def reachable(roots: Iterable[Any], closures: bool = False) -> list[Any]:
    """These objects and, nearest first, what they hold."""
    found, seen = list(roots), set[int]()
    for x in itertools.islice(found, _MOST_OBJECTS):
        if not isinstance(x, _ATOMS) and id(x) not in seen:
            seen.add(id(x))
            is_function = closures and isinstance(x, types.FunctionType)
            found += _closure(x) if is_function else _contents(x).values()
    return list({id(x): x for x in found}.values())


def _tracers(objects: Iterable[Any]) -> set[int]:
    return {id(x) for x in objects if isinstance(x, jax.core.Tracer)}


@contextlib.contextmanager
def guarded(name: str, fn: Any, tree: Any) -> Iterator[Callable[[Any], Any]]:
    """Watches a call of `fn` on a pytree of traced arguments. It gives a check for the result.

    The pytree's nodes are copies, so a change to one would be lost. Any other object is the
    caller's own, and may change as it likes, but must not be left holding a traced array.
    """
    copies: set[int] = set()

    def note(x: Any) -> bool:
        copies.add(id(x))
        return flax_nnx.is_node(x)

    leaves = jax.tree.leaves(tree, is_leaf=note)  # Flattening shows every node to `is_leaf`.
    copies.difference_update(map(id, leaves))
    objects = reachable([tree, fn])
    known = _tracers(objects) - _tracers(leaves)
    before = [(x, _contents(x)) for x in objects if not isinstance(x, _ATOMS | tuple)]

    def escapes(values: Iterable[Any]) -> bool:
        return bool(_tracers(reachable(values, closures=True)) - known)

    def check(result: Any) -> Any:
        for leaf in jax.tree.leaves(result, is_leaf=flax_nnx.leaf_test()):
            if (
                not isinstance(leaf, _ATOMS)
                and not any(leaf is x for x in objects)
                and escapes([leaf])
            ):
                raise SideEffectError(
                    f"{name} returns a {type(leaf).__name__} that holds a traced array but is no "
                    "pytree, so the array would have no value. Return arrays, or a pytree of them"
                )
        return result

    places = []
    try:
        with _no_numpyro_sites(name):
            yield check
    except TypeError as error:
        if "JAX arrays are immutable" in str(error):
            error.add_note(
                f"If {name} mutates an argument that is a NumPy array: it is given a traced copy, "
                "so that change would be lost. Return a new array instead."
            )
        raise
    finally:
        for holder, old in before:
            new = _contents(holder)
            changed = [k for k in old | new if k not in old or k not in new or old[k] is not new[k]]
            lost = id(holder) in copies and [k for k in changed if not _is_cache(holder, old, k)]
            if lost or (changed and id(holder) not in copies and escapes(map(new.get, changed))):
                key, whole = (lost or changed)[0], f"the {type(holder).__name__}"
                places.append(f"{key!r} of {whole}" if isinstance(key, str) else whole)
                _restore(holder, old, changed)
    if places:
        raise SideEffectError(
            f"{name} mutates an argument: it changes {places[0]}. A wrapped function is traced, so "
            "that change would be lost. Change a copy and return it, or wrap instead a pure "
            "function, such as a Keras model's stateless_call"
        )


def _is_cache(holder: Any, old: dict[Any, Any], key: Any) -> bool:
    """Whether an object has only worked out, on first use, something that it keeps for itself."""
    if isinstance(holder, dict) or not isinstance(key, str) or old.get(key) is not None:
        return False
    cached = isinstance(getattr(type(holder), key, None), functools.cached_property)
    return cached or key.startswith("_")


def _restore(holder: Any, old: dict[Any, Any], changed: Iterable[Any]) -> None:
    if isinstance(holder, list | collections.deque | set):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(old.values())
        return
    for key in changed:
        if isinstance(holder, dict):
            holder.update({key: old[key]}) if key in old else holder.pop(key)
        elif key in old:
            object.__setattr__(holder, key, old[key])
        else:
            object.__delattr__(holder, key)


def _no_numpyro_sites(name: str) -> contextlib.AbstractContextManager[Any]:
    """Raises at a NumPyro site whose traced value would reach the caller's handlers."""
    if not (handlers := getattr(sys.modules.get("numpyro.primitives"), "_PYRO_STACK", ())):
        return contextlib.nullcontext()
    numpyro = sys.modules["numpyro"]
    only_seeds = all(isinstance(handler, numpyro.handlers.seed) for handler in handlers)

    def refuse(site: dict[str, Any]) -> None:
        draws = site["type"] in ("sample", "prng_key", "plate", "control_flow")
        needs_key = draws and site["value"] is None and site["kwargs"].get("rng_key") is None
        if site["type"] == "plate":  # Only a subsampled plate draws.
            needs_key &= site["args"][1] not in (None, site["args"][0])
        if needs_key or not only_seeds:
            raise SideEffectError(
                f"{name} has side effects: it is a NumPyro model, and the handlers round it "
                f"cannot see its {site['type']} site {site.get('name')!r} in a traced program. "
                "Wrap instead a pure function of the model: the potential_fn that "
                "numpyro.infer.util.initialize_model gives, as in NUTS(potential_fn=...), or "
                "svi.update"
            )

    handler = numpyro.primitives.Messenger()
    handler.process_message = refuse
    return handler  # type: ignore[no-any-return]
