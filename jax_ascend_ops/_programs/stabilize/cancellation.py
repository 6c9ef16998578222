"""Finds the formulas whose rounding error cancels another's, so that to cure one would be worse.

In (1 - y**8) / (1 - y), both differences magnify the rounding error of y, and the quotient is
right. It is wrong if only the second is made exact. The same holds for the slope y · (1 - y) over
1 - clip(y), and for log(1 + x) * x / ((1 + x) - 1).

So the rounding error of y is followed along two paths: through the formula, and round it. Each
value gets the form that the error has taken there. Where the paths meet, like forms may cancel.
"""

import enum
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, Var

from jax_ascend_ops._jax.jaxprs import Atom
from jax_ascend_ops._programs.ir import kinds, walking
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import Program, is_elementwise, is_float
from jax_ascend_ops._programs.substitute.saturation import Use

_IN_NUMPY: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "square": np.square,
    "max": np.maximum,
    "min": np.minimum,
    "log": np.log,
    "log1p": np.log1p,
}


class Error(enum.Flag):
    """What a value has made of a rounded y, whose distance t from some constant has lost bits."""

    NONE = 0
    ROUNDED = enum.auto()  # Its own relative error is no larger than that of y.
    SMALL = enum.auto()  # It is like t.
    LARGE = enum.auto()  # It is like 1 / t.
    LOG = enum.auto()  # It is like log t.
    POWER = enum.auto()  # It is like y ** n, where n may be huge.
    MAGNIFIED = SMALL | LARGE | LOG | POWER


class _Paths(NamedTuple):
    """The error by each path, and if it is known, the value that the second has at y = 1 and -1."""

    through: Error = Error.NONE
    around: Error = Error.NONE
    limit: np.ndarray | None = None


class _Cancels(Exception):
    """The two paths have met with errors that may cancel."""


def error_at(written: Program, rounded: Collection[Var], root: JaxprEqn) -> Error:
    """What a formula, as it is written, makes of these variables' rounding error."""
    found = dict.fromkeys(rounded, _Paths(around=Error.ROUNDED))
    _follow(written, written.eqns[: written.eqns.index(root) + 1], found)
    return found.get(root.outvars[0], _Paths()).around & Error.MAGNIFIED


def cancels(
    stable: Program, rounded: Mapping[Var, float], result: Var, error: Error, use: Use | None
) -> bool:
    """Whether the `error` that a formula's `result` no longer has would have cancelled.

    `rounded` gives the size that each multiple of y has where the formula cancels, or NaN. `use` is
    that of the program's results, or None if no program reads them.
    """
    found = {result: _Paths(error)}
    for var, size in rounded.items():
        signs = np.sign([size] * 2) if _is_positive(stable, var) else np.array([1, -1])
        found[var] = _Paths(around=Error.ROUNDED, limit=size * signs)
    try:
        _follow(stable, stable.eqns, found)
    except _Cancels:
        return True
    through, around, _ = _union(_paths_of(found, x) for x in stable.results)
    if use is Use.COMPLEMENT and Error.ROUNDED in around:
        around |= Error.MAGNIFIED
    return use is not None and bool(through & (around | _inverted(around)))


def _follow(program: Program, eqns: Sequence[JaxprEqn], found: dict[Var, _Paths]) -> None:
    """Adds to `found` the paths at each result of these equations."""
    for eqn in eqns:
        if not any(isinstance(x, Var) and x in found for x in eqn.invars):
            continue
        operands = [_paths_of(found, x) for x in eqn.invars]
        if kinds.has(eqn, Kind.CALL):
            body = Program.of(*walking.bodies(eqn))
            inside = dict(zip(body.inputs, operands, strict=True))
            _follow(body, body.eqns, inside)
            results = [_paths_of(inside, x) for x in body.results]
        else:
            results = [_result(program, eqn, operands)] * len(eqn.outvars)
        for var, paths in zip(eqn.outvars, results, strict=True):
            if any(paths[:2]) and is_float(var):
                found.setdefault(var, paths)


def _result(program: Program, eqn: JaxprEqn, operands: list[_Paths]) -> _Paths:
    if kinds.has(eqn, Kind.CONTROL):  # It might do anything with them.
        through, around, _ = _union(operands)
        if through and around & Error.MAGNIFIED:
            raise _Cancels
        return _Paths(through and Error.MAGNIFIED, around)
    limit, harmless = _limit(eqn, operands)
    if kinds.has(eqn, Kind.MOVE | Kind.EXTREME):
        return _union(operands)._replace(limit=limit)
    if not (is_elementwise(eqn) or kinds.has(eqn, Kind.SUM | Kind.PRODUCT)):
        return _Paths()  # A matrix product mixes so many errors that none cancels.
    if eqn.primitive is lax.div_p:
        operands[1] = _Paths(_inverted(operands[1].through), _inverted(operands[1].around))
    through, around, _ = _union(operands)
    pairs = [(a, b) for a in operands for b in operands if a is not b] or [(operands[0],) * 2]
    if eqn.invars[1:] or not is_elementwise(eqn):
        for one, other in pairs:
            adds = kinds.has(eqn, Kind.ADDITION | Kind.SUM)
            opposite = _inverted(other.around) & ~Error.LOG
            divides = eqn.primitive is lax.div_p and other.around & Error.LOG
            if one.through & (other.around if adds else opposite | (divides or Error.NONE)):
                raise _Cancels
        if through:  # From here on, the value is as good as any that is rounded afresh.
            around &= Error.MAGNIFIED
    around = around if harmless and around is Error.ROUNDED else _magnified(program, eqn, around)
    return _Paths(_magnified(program, eqn, through), around, limit)


@np.errstate(all="ignore")
def _limit(eqn: JaxprEqn, operands: Sequence[_Paths]) -> tuple[np.ndarray | None, bool]:
    """A step's value where the formula cancels, if that is known, and whether it cannot cancel."""
    pairs = zip(eqn.invars, operands, strict=True)
    values: list[Any] = [
        np.real(x.val) if isinstance(x, Literal) else each.limit for x, each in pairs
    ]
    name = kinds.function_name(eqn)
    if any(x is None for x in values):
        return None, False
    if kinds.has(eqn, Kind.LAYOUT | Kind.COPY) or name == "convert_element_type":
        return values[0], True
    if name == "integer_pow":
        return values[0] ** eqn.params["y"], True
    if name not in _IN_NUMPY:
        return None, False
    limit = _IN_NUMPY[name](*values)
    terms = np.maximum(abs(values[0]), abs(values[-1])) if kinds.has(eqn, Kind.ADDITION) else 1
    return limit, bool((np.isfinite(limit) & (abs(limit) >= terms / 4)).all())


def _magnified(program: Program, eqn: JaxprEqn, error: Error) -> Error:
    """The form that an error takes in the result of a step."""
    name, rounded = kinds.function_name(eqn), Error.ROUNDED in error
    rest = error & Error.MAGNIFIED
    if kinds.computes(eqn, Kind.LOGARITHM):
        return (Error.SMALL if rounded else Error.NONE) | (Error.LOG if rest else Error.NONE)
    if name == "rsqrt" or eqn.params.get("y", 0) < 0:
        return _inverted(error)
    if name == "pow" and rounded:
        return error | Error.POWER
    if name in ("exp", "exp2") and Error.LOG in error:
        return error | Error.SMALL | Error.LARGE
    adds = kinds.has(eqn, Kind.ADDITION) or name == "log1p"
    if not rounded or (
        adds and name != "sub" and all(_is_positive(program, x) for x in eqn.invars)
    ):
        return error
    if kinds.computes(eqn, Kind.POLE_AT_ONE):
        return rest | Error.SMALL | Error.LOG
    if kinds.computes(eqn, Kind.ADDITION | Kind.CANCELLING | Kind.PERIODIC):
        return rest | Error.SMALL | (Error.LARGE if name.startswith("tan") else Error.NONE)
    return error


def _is_positive(program: Program, atom: Atom) -> bool:
    """Whether it is known never to be negative, so that a sum of such values cancels nothing."""

    def keeps_sign(eqn: JaxprEqn) -> bool:
        return kinds.has(eqn, Kind.LAYOUT) or eqn.primitive in (lax.add_p, lax.mul_p, lax.div_p)

    sources = program.upstream([atom], keeps_sign).values()
    literals = [atom, *(x for eqn in sources if eqn and keeps_sign(eqn) for x in eqn.invars)]
    return all(np.real(x.val) >= 0 for x in literals if isinstance(x, Literal)) and all(
        eqn and (keeps_sign(eqn) or kinds.computes(eqn, Kind.POSITIVE)) for eqn in sources
    )


def _inverted(error: Error) -> Error:
    flipped = error & ~(Error.SMALL | Error.LARGE)
    flipped |= Error.LARGE if Error.SMALL in error else Error.NONE
    return flipped | (Error.SMALL if Error.LARGE in error else Error.NONE)


def _paths_of(found: dict[Var, _Paths], atom: Atom) -> _Paths:
    return _Paths(*found.get(atom, ())) if isinstance(atom, Var) else _Paths()


def _union(paths: Iterable[_Paths]) -> _Paths:
    through = around = Error.NONE
    for each in paths:
        through, around = through | each.through, around | each.around
    return _Paths(through, around)
