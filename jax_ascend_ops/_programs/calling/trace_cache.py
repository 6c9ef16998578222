"""Keeps a function's compiled programs, by signature and by the Python state that they read."""

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from jax_ascend_ops._programs.calling import arguments
from jax_ascend_ops._programs.calling.snapshot import ABSENT, EVERY_PART, Change

_MOST_SIGNATURES = 1024
_MOST_STATES = 8  # For each signature. A program holds the arrays of its state as constants.


class _Entry:
    """A value whose key has the `id` of some objects in it, and so is void once one has died."""

    def __init__(self, value: Any, identified: Iterable[Any]) -> None:
        self.value = value
        self.deaths: list[Any] = []
        self.last_use = 0
        self._references = []
        for x in identified:
            try:
                self._references.append(weakref.ref(x, self.deaths.append))
            except TypeError:  # Keeping it alive keeps its `id` from being used again.
                self._references.append(x)


class RecentlyUsed:
    """A table that drops the entries that were used longest ago, and those that are void."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: dict[Hashable, _Entry] = {}
        self._clock = 0
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> Any:
        entry = self._entries.get(key)
        if entry is None or entry.deaths:
            return None
        self._clock = entry.last_use = self._clock + 1
        return entry.value

    def put(self, key: Hashable, value: Any, identified: Iterable[Any]) -> None:
        with self._lock:
            live = [item for item in self._entries.items() if not item[1].deaths]
            if len(live) >= self._size:
                live.remove(min(live, key=lambda item: item[1].last_use))
            if len(live) < len(self._entries):
                self._entries = dict(live)
            self._entries[key] = _Entry(value, identified)
            self.get(key)


class Signature:
    """What is known about the calls that have one signature.

    Attributes:
      hidden: The objects in the arguments' structure whose state must be read at each call.
      programs: A jitted function for each state.
      needs_values: Whether the function cannot be traced with this signature's treatment.
    """

    def __init__(self, call: arguments.Call) -> None:
        self.hidden = arguments.hidden_in(call.structure)
        self.programs = RecentlyUsed(_MOST_STATES)
        self.needs_values = False


class TraceCache:
    """The programs of one function under one transformation.

    Attributes:
      ignored: By an object's `id`, the parts that the function itself changes whenever it is
        traced, such as a count of its traces. To watch them would be to trace at every call.
    """

    def __init__(self) -> None:
        self.ignored: dict[int, set[Any]] = {}
        self._holders: list[Any] = []
        self._signatures = RecentlyUsed(_MOST_SIGNATURES)

    def signature(self, call: arguments.Call, context: Hashable) -> Signature:
        key = call.signature, context
        signature: Signature | None = self._signatures.get(key)
        if signature is None:
            self._signatures.put(key, signature := Signature(call), call.identified)
        return signature

    def ignore(self, changes: Iterable[Change]) -> bool:
        """Stops watching the parts that would change again. Says whether all of them would."""
        all_recur = True
        for change in changes:
            holder = change.record.holder
            is_sequence = isinstance(holder, list | set | collections.deque)
            if not is_sequence and (change.before is ABSENT or change.before is None):
                all_recur = False
                continue
            if id(holder) not in self.ignored:
                try:
                    self._holders.append(weakref.ref(holder, _remover(self.ignored, id(holder))))
                except TypeError:
                    self._holders.append(holder)
            part = EVERY_PART if is_sequence else change.name
            self.ignored.setdefault(id(holder), set()).add(part)
        return all_recur


def _remover(table: dict[int, Any], key: int) -> Callable[[Any], Any]:
    return lambda _: table.pop(key, None)


# By the identity of each function that is still alive, so that wrapping it again compiles nothing.
_caches: dict[int, dict[Hashable, TraceCache]] = {}


def cache_for(fn: Callable[..., Any], transformation: Hashable) -> TraceCache:
    if id(fn) not in _caches:
        with contextlib.suppress(TypeError):  # Not every callable takes a weak reference.
            weakref.finalize(fn, _caches.pop, id(fn), None)
            _caches[id(fn)] = {}
    return _caches.get(id(fn), {}).setdefault(transformation, TraceCache())
