"""What a Python function may read, as far as its bytecode shows."""

import dataclasses
import dis
import functools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator

# The attributes that are used of an object. None means that any may be.
Attributes = frozenset[str] | None

_LIBRARIES = (
    "<frozen",
    *(
        os.path.join(folder, "")
        for folder in (
            sysconfig.get_path("stdlib"),
            *site.getsitepackages(),
            site.getusersitepackages(),
            os.path.dirname(os.path.dirname(__file__)),
        )
    ),
)
_ON_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}
_FLOAT_TYPES = {"float", "complex", "Real", "Number"}


def is_library_module(name: str) -> bool:
    """Whether a module is Python's own or an installed package's, and so not the user's."""
    path = getattr(sys.modules.get(name), "__file__", None)
    return path.startswith(_LIBRARIES) if path else name in sys.builtin_module_names


@dataclasses.dataclass(frozen=True)
class Reads:
    """What a function and the functions that are defined inside it use.

    Attributes:
      in_library: Whether it is Python's own or an installed package's.
      globals: The attributes used of each global. A library's globals are left out.
      variables: The attributes used of each parameter, local variable and closed-over variable.
      tests_for_float: Whether it asks if a parameter is a Python float, as `isinstance` does.
    """

    in_library: bool
    globals: dict[str, Attributes]
    variables: dict[str, Attributes]
    tests_for_float: bool


def reads(code: types.CodeType) -> Reads:
    return _reads(code, code.co_filename)  # Code objects from different files may be equal.


@functools.lru_cache(maxsize=4096)
def _reads(code: types.CodeType, path: str) -> Reads:
    if path.startswith(_LIBRARIES):
        return Reads(True, {}, {}, False)
    in_globals: dict[str, Attributes] = {}
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    variables: dict[str, Attributes] = dict.fromkeys(parameters, frozenset())
    tests_for_float = False
    for inner in _nested(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for i, step in enumerate(steps[:-1]):
            after = steps[i + 1]
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
                _note_use(in_globals, step.argval, after)
            elif "LOAD_FAST" in step.opname or step.opname.endswith("DEREF"):
                *others, name = step.argval if isinstance(step.argval, tuple) else [step.argval]
                variables.update(dict.fromkeys(others))
                _note_use(variables, name, after)
            if step.argval in ("isinstance", "type", "isscalar") and after.argval in parameters:
                nearby = {s.argval for s in steps[i + 2 : i + 8] if isinstance(s.argval, str)}
                tests_for_float |= step.argval == "isscalar" or bool(nearby & _FLOAT_TYPES)
    if in_globals.keys() & {"super", "locals", "vars", "eval"}:  # They reach variables unnamed.
        variables = {}
    return Reads(False, in_globals, variables, tests_for_float)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _note_use(uses: dict[str, Attributes], name: str, after: dis.Instruction) -> None:
    known = uses.get(name, frozenset())
    by_attribute = after.opname in _ON_ATTRIBUTE and not after.argval.startswith("__")
    uses[name] = known | {after.argval} if known is not None and by_attribute else None


def of_parameter(fn: object, position: int) -> Attributes:
    """The attributes that `fn` uses of a positional argument."""
    if not isinstance(fn, types.FunctionType) or position >= fn.__code__.co_argcount:
        return None
    return reads(fn.__code__).variables.get(fn.__code__.co_varnames[position])


def through_methods(cls: type, names: frozenset[str]) -> Attributes:
    """`names`, and the attributes that the methods and properties among them use in turn."""
    if hasattr(cls, "__getattr__") or isinstance(cls.__getattribute__, types.FunctionType):
        return None
    found, pending = set(names), list(names)
    while pending:
        name = pending.pop()
        member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
        if not hasattr(member, "__get__") or isinstance(member, types.MemberDescriptorType):
            continue
        used = of_parameter(member.fget if isinstance(member, property) else member, 0)
        if used is None:
            return None
        pending += used - found
        found |= used
    return frozenset(found)
