"""A record of the Python state that a call can read, to tell when an earlier trace is stale."""

import collections
import types
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax

from jax_ascend_ops._programs.calling import bytecode, contents, flax_nnx
from jax_ascend_ops._programs.calling.bytecode import Attributes
from jax_ascend_ops._programs.calling.contents import SCALARS, Parts, Used, Whole
from jax_ascend_ops._programs.calling.skeleton import value_key

# The walk through closures and globals ends after this many objects.
_MOST_OBJECTS = 5000

# Where the classes of Keras layers and Linen modules are defined, which keep notes on every call.
_SELF_UPDATING = {"keras.src.layers.layer", "flax.linen.module"}

ABSENT = object()

# In place of a part's name, it means every part of the object.
EVERY_PART = object()


class Record(NamedTuple):
    """What one object held. `name` is the name under which it was found."""

    holder: Any
    name: Any
    reader: contents.Reader
    used: Attributes
    is_argument: bool
    parts: Parts


class Change(NamedTuple):
    """A part that differs from its record. `ABSENT` stands for a part that is missing."""

    record: Record
    name: Any
    before: Any
    after: Any


class Snapshot:
    """Walks the arguments in full, and then, within limits, the closures and globals.

    Attributes:
      key: It is equal for equal states, for as long as the objects in `identified` live.
      records: One for each object, in an order that `key` determines.
      identified: The objects whose `id` is in the key.
      nnx_nodes: The Flax NNX objects that were met. Their variables are not in the key.
    """

    def __init__(
        self,
        arguments: Iterable[Any],
        ignored: Mapping[int, Container[Any]] = types.MappingProxyType({}),
        within: Container[int] | None = None,
    ) -> None:
        """Takes the snapshot.

        Args:
          arguments: The objects to start from.
          ignored: By the `id` of an object, the names of the parts to leave out of the key.
          within: If given, the `id` of each object that is to be looked into.
        """
        self.records: list[Record] = []
        self.identified: list[Any] = []
        self.nnx_nodes: list[Any] = []
        self._tokens: list[Hashable] = []
        self._seen: dict[Hashable, int] = {}
        self._ignored, self._within = ignored, within
        self._later: collections.deque[Any] = collections.deque()
        first = collections.deque((None, x) for x in arguments)
        while first:
            self._visit(first, True)
        limit = len(self.records) + _MOST_OBJECTS
        while self._later and len(self.records) < limit:
            self._visit(self._later, False)
        self.key = tuple(self._tokens)

    def _visit(self, queue: collections.deque[Any], is_argument: bool) -> None:
        """Records the object at the head of the queue, and adds its parts to the tail."""
        name, x = queue.popleft()
        x, used = x if type(x) is Used else (x, None)
        cls: type = type(x)
        tokens = self._tokens
        if cls in SCALARS or cls is Whole:
            tokens.append(value_key(x))
            return
        if self._within is not None and id(x) not in self._within:
            return
        if is_argument and _is_surroundings(name, x):
            tokens.append(None)
            self._later.append((name, Used(x, used)))
            return
        index = self._seen.setdefault((id(x), used), len(self.records))
        if index < len(self.records):
            tokens.append(index)
            return
        reader = contents.reader(cls)
        parts = reader.parts(x, used, is_argument)
        self.records.append(Record(x, name, reader, used, is_argument, parts))
        if reader.by_identity or type(parts.get("identity")) is Whole:
            self.identified.append(x)
            tokens.append(id(x))
        elif flax_nnx.is_node_type(cls):
            self.nnx_nodes.append(x)
        if skipped := self._ignored.get(id(x)):
            parts = (
                {}
                if EVERY_PART in skipped
                else {k: v for k, v in parts.items() if k not in skipped}
            )
        tokens.append((cls, *parts))
        queue.extend(parts.items())

    def tracers(self) -> list[Any]:
        return [x for x in self.identified if isinstance(x, jax.core.Tracer)]

    def tests_for_float(self) -> bool:
        """Whether a function that was met would take another path for a traced float."""
        functions = (x for x in self.identified if type(x) is types.FunctionType)
        return any(bytecode.reads(fn.__code__).tests_for_float for fn in functions)

    def changes(self) -> Iterator[Change]:
        """What differs now from when the snapshot was taken."""
        for record in self.records:
            holder = record.holder
            parts = record.reader.parts(holder, record.used, record.is_argument)
            for name in record.parts | parts:
                before, after = (_bare(p.get(name, ABSENT)) for p in (record.parts, parts))
                if not _same(before, after):
                    yield Change(record, name, before, after)


def _is_surroundings(name: Any, x: Any) -> bool:
    """Whether `x`, though an argument holds it, is code or bookkeeping rather than its data."""
    if isinstance(x, types.FunctionType | types.ModuleType | type):
        return True
    if isinstance(name, str) and name.startswith("_") and name.endswith("cache"):
        return True
    return any(base.__module__ in _SELF_UPDATING for base in type(x).__mro__)


def _bare(part: Any) -> Any:
    return part.value if type(part) is Used else part


def _same(a: Any, b: Any) -> bool:
    if type(a) is Whole and type(a.key) is object:  # Its state is unknown.
        return True
    return a is b or ((type(a) in SCALARS or type(a) is Whole) and value_key(a) == value_key(b))
