"""Looks one level into a Python object: what it holds, and whether its identity matters."""

import collections
import contextlib
import enum
import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_ascend_ops._programs.calling import bytecode, flax_nnx
from jax_ascend_ops._programs.calling.bytecode import Attributes

# Types whose values hold nothing else and never change.
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})

# Of what a function only closes over, larger things than these are known by identity alone.
_MOST_ITEMS = 1000
_MOST_BYTES = 1 << 14

# The objects of these packages are machinery, such as loggers, locks and meshes, and not data.
_MACHINERY = {"jax", "jaxlib", "jax_ascend_ops", "absl", "_pytest", *sys.stdlib_module_names}
_MACHINERY -= {"argparse", "array", "builtins", "collections", "itertools", "random", "types"}

Parts = dict[Any, Any]


class Reader(NamedTuple):
    """How to look into the objects of one type.

    Attributes:
      parts: Takes an object, the attributes that are used of it, and whether to read it in full
        however large it is. Gives what the object holds, by attribute name, key or index.
      by_identity: Whether two objects that hold the same may still behave differently.
    """

    parts: Callable[[Any, Attributes, bool], Parts]
    by_identity: bool


@functools.lru_cache(maxsize=1024)
def reader(cls: Any) -> Reader:
    package = str(cls.__module__).partition(".")[0]
    by_identity = cls.__eq__ is object.__eq__
    if issubclass(cls, jax.Array | jax.core.Tracer | jax.Ref | enum.Enum):
        return Reader(_nothing, True)
    if flax_nnx.is_node_type(cls):
        return Reader(lambda x, *_: dict(enumerate(flax_nnx.static_values(x))), False)
    if package in ("flax", "equinox") and hasattr(cls, "lower"):  # A `jit` keeps its own traces.
        return Reader(_nothing, True)
    for base, found in _READERS.items():
        if issubclass(cls, base):
            return found
    if package in _MACHINERY and (package == "jax_ascend_ops" or _is_library_module(package)):
        if by_identity:
            return Reader(_nothing if hasattr(cls, "lower") else _decorated, True)
        if cls.__hash__ is not None:
            return Reader(_value, False)
    constructors = [vars(base).get("__new__") for base in cls.__mro__[:-1]]
    if any(isinstance(new, types.BuiltinFunctionType) for new in constructors):
        return Reader(_extension_object, by_identity)
    return Reader(_attributes, by_identity)


class Whole(NamedTuple):
    """A hashable part that stands for the whole of an object, and is not looked into."""

    key: Any


def is_hashable(x: Any) -> bool:
    try:
        hash(x)
    except (TypeError, ValueError):
        return False
    return True


def _nothing(x: Any, used: Attributes, in_full: bool) -> Parts:
    return {}


def _value(x: Any, used: Attributes, in_full: bool) -> Parts:
    return {"value": Whole(x if is_hashable(x) else object())}


def _decorated(x: Any, used: Attributes, in_full: bool) -> Parts:
    return {"__wrapped__": getattr(x, "__dict__", {}).get("__wrapped__")}


def _extension_object(x: Any, used: Attributes, in_full: bool) -> Parts:
    """An object with state that Python code cannot list, such as a random generator."""
    compares = type(x).__eq__ is not object.__eq__
    if compares and is_hashable(x):
        return _value(x, used, in_full)
    if not in_full:
        return {"identity": Whole(id(x))}
    with contextlib.suppress(Exception):  # Pickling fails in many ways.
        return {"state": Whole(hashlib.sha256(pickle.dumps(x)).digest())}
    return {"state": Whole(object())} if compares else {}


def _numpy_array(x: Any, used: Attributes, in_full: bool) -> Parts:
    if x.nbytes > _MOST_BYTES and not (in_full and _is_writeable(x)):
        return {"identity": Whole((id(x), x.shape))}
    if x.dtype.hasobject:
        return {"shape": Whole(x.shape), **dict(enumerate(x.flat))}
    if x.nbytes > _MOST_BYTES:
        data = hashlib.sha256(np.ascontiguousarray(x).reshape(-1).view(np.uint8).data).digest()
    else:
        data = x.tobytes()
    return {"elements": Whole((x.dtype, x.shape, data)), **getattr(x, "__dict__", {})}


def _is_writeable(x: Any) -> bool:
    return isinstance(x, np.ndarray) and (x.flags.writeable or _is_writeable(x.base))


def _container(x: Any, used: Attributes, in_full: bool) -> Parts:
    if len(x) > _MOST_ITEMS and not in_full:
        return {"identity": Whole((id(x), len(x)))}
    parts = dict(x.items() if isinstance(x, dict | types.MappingProxyType) else enumerate(x))
    if getattr(x, "__dict__", x) is not x:
        parts.update({("attribute", name): value for name, value in vars(x).items()})
    return parts


def _attributes(x: Any, used: Attributes, in_full: bool) -> Parts:
    cls: type = type(x)
    parts = dict(getattr(x, "__dict__", ()))
    for name, slot in _slots(cls):
        with contextlib.suppress(AttributeError):
            parts[name] = slot.__get__(x)
    if used is not None and (used := bytecode.through_methods(cls, used)) is not None:
        parts = {name: value for name, value in parts.items() if name in used}
    parts["__class__"] = Used(cls, used)
    return parts


@functools.lru_cache(maxsize=1024)
def _slots(cls: type) -> list[tuple[str, Any]]:
    members = (
        item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items()
    )
    return [(name, x) for name, x in members if isinstance(x, types.MemberDescriptorType)]


class Used(NamedTuple):
    """A part of which only some attributes are used."""

    value: Any
    attributes: Attributes


def _function(fn: Any, used: Attributes, in_full: bool) -> Parts:
    reads = bytecode.reads(fn.__code__)
    parts: Parts = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            parts[name] = Used(cell.cell_contents, reads.variables.get(name))
    if reads.in_library:
        return parts
    for name, attributes in reads.globals.items():
        if name in fn.__globals__ and not _is_fixed(value := fn.__globals__[name]):
            parts[name] = Used(value, attributes)
    if fn.__defaults__ or fn.__kwdefaults__:
        parts["__defaults__"], parts["__kwdefaults__"] = fn.__defaults__, fn.__kwdefaults__
    return parts | fn.__dict__


def _is_fixed(x: Any) -> bool:
    """Whether `x` is one of JAX's or NumPy's modules, which nearly every function names."""
    return type(x) is types.ModuleType and x.__name__ in ("jax", "jax.numpy", "jax.lax", "numpy")


_is_library_module = functools.lru_cache(maxsize=1024)(bytecode.is_library_module)


def is_library_class(x: Any) -> bool:
    return isinstance(x, type) and _is_library_module(x.__module__)


def _module(module: Any, used: Attributes, in_full: bool) -> Parts:
    if used is None or _is_library_module(module.__name__):
        return {}
    return {name: vars(module)[name] for name in used if name in vars(module)}


def _class(cls: Any, used: Attributes, in_full: bool) -> Parts:
    if used and any(isinstance(getattr(cls, name, None), types.MethodType) for name in used):
        used = None  # A class method may read any attribute.
    return {
        name: member
        for base in reversed(cls.__mro__)
        if not _is_library_module(base.__module__)
        for name, member in vars(base).items()
        if (name == "__call__" or not name.startswith(("__", "_abc_", "_pytree__", "_tree")))
        and (used is None or name in used)
    }


def _method(x: Any, used: Attributes, in_full: bool) -> Parts:
    used = bytecode.of_parameter(x.__func__, 0)
    return {"__func__": x.__func__, "__self__": Used(x.__self__, used)}


def _fields(*names: str) -> Callable[[Any, Attributes, bool], Parts]:
    return lambda x, *_: {name: getattr(x, name) for name in names}


_READERS: dict[Any, Reader] = {
    types.FunctionType: Reader(_function, True),
    types.MethodType: Reader(_method, False),
    types.ModuleType: Reader(_module, True),
    types.SimpleNamespace: Reader(_attributes, False),
    types.BuiltinFunctionType | np.ufunc | np.dtype: Reader(_value, False),
    type: Reader(_class, True),
    property: Reader(_fields("fget"), True),
    staticmethod | classmethod: Reader(_fields("__func__"), True),
    functools.partial: Reader(_fields("func", "args", "keywords"), False),
    np.ndarray | np.generic: Reader(_numpy_array, False),
    dict | list | tuple | set | frozenset: Reader(_container, False),
    collections.deque | types.MappingProxyType: Reader(_container, False),
}
