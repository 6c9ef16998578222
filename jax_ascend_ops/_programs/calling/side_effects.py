"""Refuses a function whose Python side effects a compiled program would silently drop."""

import contextlib
import functools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jax_ascend_ops._programs.calling import flax_nnx
from jax_ascend_ops._programs.calling.contents import Whole
from jax_ascend_ops._programs.calling.snapshot import ABSENT, Change, Snapshot


class SideEffectError(RuntimeError):
    """The wrapped function does something besides computing its result."""


def _mutation_error(name: str, what: str) -> SideEffectError:
    return SideEffectError(
        f"{name} mutates an argument: it changes {what}. A wrapped function is compiled, so that "
        "change would be lost. Change a copy and return it, or wrap only the part that computes"
    )


def _escape_error(name: str, what: str) -> SideEffectError:
    return SideEffectError(
        f"{name} has side effects: it stores a traced array in {what}, where it would have no "
        "value. Return that array and store it outside, or wrap instead a pure function that "
        "does not store it, such as a Keras model's stateless_call"
    )


def _place(change: Change) -> str:
    holder, found_as = change.record.holder, change.record.name
    if isinstance(holder, types.FunctionType):
        return f"the variable {change.name!r}"
    whole = f"the {type(holder).__name__}" + (f" {found_as!r}" if isinstance(found_as, str) else "")
    is_named = isinstance(change.name, str) and type(change.after) is not Whole
    return f"{change.name!r} of {whole}" if is_named else whole


def _fills_a_cache(change: Change) -> bool:
    """Whether an object has only worked out, on first use, something that it keeps for itself."""
    if isinstance(change.record.holder, dict) or not isinstance(change.name, str):
        return False
    member = getattr(type(change.record.holder), change.name, None)
    is_private = change.name.startswith("_") or isinstance(member, functools.cached_property)
    return is_private and (change.before is ABSENT or change.before is None)


def _holds_tracer(x: Any, known: Sequence[Any]) -> bool:
    return bool(set(map(id, Snapshot([x]).tracers())) - set(map(id, known)))


def check_changes(name: str, snapshot: Snapshot, *, finished: bool) -> list[Change]:
    """Raises if tracing has mutated an argument or left a tracer behind. Gives harmless changes."""
    changes = list(snapshot.changes())
    known = snapshot.tracers()
    escapes = [
        change
        for change in changes  # Of a long list, the snapshot knows only that it has grown.
        if _holds_tracer(
            change.record.holder if type(change.after) is Whole else change.after, known
        )
    ]
    mutations = [c for c in changes if c.record.is_argument and not _fills_a_cache(c)]
    if mutations or (escapes and finished):
        for change in [*mutations, *escapes]:
            _undo(change)
        if mutations:
            raise _mutation_error(name, _place(mutations[0]))
        raise _escape_error(name, _place(escapes[0]))
    return changes


def _undo(change: Change) -> None:
    """Puts back what it can, so that the user's objects are not left holding tracers."""
    holder, name, before = change.record.holder, change.name, change.before
    if isinstance(holder, types.FunctionType):
        cells = dict(zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True))
        if name in cells:
            cells[name].cell_contents = before
            return
        holder = holder.__globals__
    if type(holder) is list and "identity" not in change.record.parts:
        holder[:] = change.record.parts.values()
        return
    table = holder if isinstance(holder, dict) else getattr(holder, "__dict__", None)
    if isinstance(table, dict) and table.get(name, ABSENT) is change.after:
        if before is ABSENT:
            del table[name]
        else:
            table[name] = before


def check_result(name: str, static_leaves: Sequence[Any], known: Sequence[Any]) -> None:
    """Raises if a result that is no pytree holds a tracer, other than the `known` ones."""
    for leaf in static_leaves:
        if _holds_tracer(leaf, known):
            raise SideEffectError(
                f"{name} returns a {type(leaf).__name__} that holds a traced array but is no "
                "pytree, so the array would have no value. Return arrays, or a pytree of them"
            )


@contextlib.contextmanager
def unchanged_containers(name: str, tree: Any) -> Iterator[None]:
    """Raises if a dict, a list or another pytree node of the traced arguments changes meanwhile."""
    inner: list[Any] = []  # Flattening shows every node and leaf to `is_leaf`.

    def note(x: Any) -> bool:
        inner.append(x)
        return flax_nnx.is_node(x)

    leaves = jax.tree.leaves(tree, is_leaf=note)
    nodes = set(map(id, inner)) - set(map(id, leaves))
    snapshot = Snapshot([tree], within=nodes)
    try:
        yield
    except TypeError as error:
        if "JAX arrays are immutable" in str(error):
            error.add_note(
                f"If {name} mutates an argument that is a NumPy array: a wrapped function is "
                "compiled, so that change would be lost. Return a new array instead."
            )
        raise
    for change in snapshot.changes():
        if not _fills_a_cache(change):
            raise _mutation_error(name, _place(change))


def numpyro_handlers() -> Sequence[Any]:
    """The NumPyro effect handlers that are active round the caller."""
    return getattr(sys.modules.get("numpyro.primitives"), "_PYRO_STACK", ())


def no_numpyro_sites(name: str) -> contextlib.AbstractContextManager[Any]:
    """Raises at a NumPyro site that the caller's handlers would see only on the first call."""
    if not (handlers := numpyro_handlers()):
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
                f"cannot see its {site['type']} site {site.get('name')!r} in a compiled program. "
                "Wrap instead a pure function of the model: the potential_fn that "
                "numpyro.infer.util.initialize_model gives, as in NUTS(potential_fn=...), or "
                "svi.update"
            )

    handler = numpyro.primitives.Messenger()
    handler.process_message = refuse
    return handler  # type: ignore[no-any-return]
