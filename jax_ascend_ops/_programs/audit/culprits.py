"""For some elements of a step's result, the element of an operand that has spoilt each most."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jax_ascend_ops._jax import jaxprs
from jax_ascend_ops._programs.audit import tape
from jax_ascend_ops._programs.audit.judging import distance, widened
from jax_ascend_ops._programs.audit.tape import Tape, Value
from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import is_elementwise, is_float, reduced_axes, shape_of

NOBODY = -1
_SHARE = 0.25  # Of the largest contribution, and of the error, what a culprit's must be.
_MOST_TERMS = 2**21  # At a time.
_HUGE = 1e300
# The operands that say where elements go.
_INDICES = {
    "gather": slice(1, 2),
    "scatter": slice(1, 2),
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
}


class Elements(NamedTuple):
    """Some elements of a value, in float64, with what the jitter does to each."""

    actual: np.ndarray
    shadow: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, value: Value, places: Any) -> "Elements":
        """`places` count the elements in row-major order."""
        if not isinstance(value.actual.dtype, np.dtype):  # A key is never wrong.
            return cls(*np.zeros((3, *np.shape(places))))
        shape = value.actual.shape
        index = np.unravel_index(places, shape) if shape else (np.zeros_like(places),)
        arrays = (np.atleast_1d(np.asarray(x))[index] for x in (value.actual, *value.shadows))
        actual, shadow, *others = map(widened, arrays)
        moved = np.max([distance(each, shadow) for each in others], 0)
        return cls(actual, shadow, np.where(moved < np.inf, moved, 0))

    @property
    def miss(self) -> np.ndarray:
        return np.where(np.isnan(self.actual), np.inf, distance(self.actual, self.shadow))

    @property
    def size(self) -> np.ndarray:
        """A finite and positive measure of each, as a factor."""
        actual = np.where(np.isfinite(self.actual), abs(self.actual), 0)
        return np.clip(np.fmax(abs(self.shadow), actual), 1e-100, 1e100)

    def error(self, unit: float = np.inf) -> np.ndarray:
        """The relative error, up to 1. With a `unit`, it is relative to the conditioning too."""
        size = np.fmax(abs(self.shadow), self.noise / unit)
        return np.where(self.miss > 0, np.fmin(self.miss / size, 1), 0)


class Choice(NamedTuple):
    """For each element, the number of an operand, or `NOBODY`, and a place in that operand."""

    operands: np.ndarray
    places: np.ndarray


class Search:
    """Where several elements have contributed much, one is drawn. So every cause gets its share."""

    def __init__(self, run: Tape, eqn: JaxprEqn, index: int, rng: Any, tolerance: float) -> None:
        self._run, self._eqn, self._index = run, eqn, index
        self._rng, self._tolerance = rng, tolerance
        self._result, self._operands = run[eqn.outvars[index]], run.operands(eqn)

    def __call__(self, places: np.ndarray) -> Choice:
        eqn = self._eqn
        if not eqn.invars:
            return Choice(np.full_like(places, NOBODY), places)
        if kinds.has(eqn, Kind.IDENTITY) or eqn.primitive.name == "device_put":
            return Choice(np.full_like(places, self._index), places)
        if is_elementwise(eqn):
            return self._elementwise(places)
        if kinds.has(eqn, Kind.MOVE) and all(map(tape.is_plain, (*eqn.invars, *eqn.outvars))):
            return self._moved(places)
        if eqn.primitive.name == "dot_general" or (reduced_axes(eqn) and not eqn.invars[1:]):
            return self._combined(places)
        return self._anywhere(places)

    def _drawn(self, y: Elements, parts: np.ndarray, actuals: np.ndarray, adds: bool) -> np.ndarray:
        """A column of `parts` for each row. With `adds`, they are absolute errors."""
        parts = np.where(parts > 0, np.minimum(parts, _HUGE), 0)
        eligible = (parts > 0) & (parts >= _SHARE * parts.max(1, keepdims=True, initial=0))
        if adds:
            miss = np.fmin(np.where(y.miss < np.inf, y.miss, abs(y.shadow)), _HUGE)
            eligible &= (parts.sum(1) >= _SHARE * miss)[:, None]
        if adds and parts.shape[1] == 2:  # An infinity may hide a second fault.
            large = parts > self._tolerance * abs(y.shadow)[:, None]
            eligible |= np.isinf(y.actual)[:, None] & large
        given = np.isnan(actuals) & np.isnan(y.actual)[:, None]
        eligible = np.where(given.any(1, keepdims=True), given, eligible)
        weights = np.where(parts < _HUGE, parts, 0)
        weights = np.fmax(weights / weights.max(1, keepdims=True, initial=0), parts == _HUGE)
        keys = np.where(
            eligible, np.fmax(weights, 1e-9) / self._rng.exponential(size=parts.shape), 0
        )
        return np.where(eligible.any(1), keys.argmax(1) if keys.size else 0, NOBODY)

    def _elementwise(self, places: np.ndarray) -> Choice:
        eqn, y = self._eqn, Elements.of(self._result, places)
        shape = shape_of(eqn.outvars[0])
        own = [_broadcast(places, shape_of(x), shape) for x in eqn.invars]
        xs = list(map(Elements.of, self._operands, own))
        if eqn.primitive.name == "select_n":
            chosen = np.where(xs[0].miss > 0, 0, xs[0].actual.astype(int) + 1)
        else:
            adds = kinds.has(eqn, Kind.ADDITION)
            absolute = adds or kinds.has(eqn, Kind.EXTREME | Kind.COMPARISON)
            parts = np.stack([x.miss if absolute else x.error() for x in xs], 1)
            if kinds.has(eqn, Kind.EXTREME):
                parts *= np.stack([(x.actual == y.actual) | (x.shadow == y.shadow) for x in xs], 1)
            chosen = self._drawn(y, parts, np.stack([x.actual for x in xs], 1), adds)
        return Choice(chosen, np.choose(chosen, own, mode="clip"))

    def _moved(self, places: np.ndarray) -> Choice:
        """The step is run on the numbers of the elements."""
        eqn, operands = self._eqn, self._operands
        indices = range(len(operands))[_INDICES.get(eqn.primitive.name, slice(0))]
        starts = np.cumsum([0, *(x.actual.size for x in operands)])
        numbers = [
            np.arange(start, start + x.actual.size).reshape(x.actual.shape)
            for start, x in zip(starts, operands, strict=False)
        ]

        def sources(given: Sequence[Any]) -> np.ndarray:
            if kinds.has(eqn, Kind.LAYOUT):
                return tape.laid_out(eqn, numbers[0]).flat[places]
            params = eqn.params | ({"fill_value": NOBODY} if "fill_value" in eqn.params else {})
            arrays = [given[i] if i in indices else x for i, x in enumerate(numbers)]
            return np.asarray(jaxprs.bind(eqn.replace(params=params), arrays)[self._index]).flat[
                places
            ]

        found = sources([x.actual for x in operands])
        for i in indices:
            if (parted := np.flatnonzero(operands[i].actual != operands[i].shadows[0])).size:
                astray = found != sources([x.shadows[0] for x in operands])
                found = np.where(astray, starts[i] + self._rng.choice(parted, places.size), found)
        chosen = np.searchsorted(starts, found, "right") - 1
        return Choice(chosen, found - starts[chosen])

    def _combined(self, places: np.ndarray) -> Choice:
        """A reduction, or a matrix product."""
        eqn = self._eqn
        axes = eqn.params["dimension_numbers"][0][0] if eqn.invars[1:] else eqn.params["axes"]
        count = math.prod(shape_of(eqn.invars[0])[axis] for axis in axes)
        order = np.argsort(places)
        parts = np.array_split(
            places[order], min(count * places.size // _MOST_TERMS + 1, order.size)
        )
        found = np.concatenate([self._among_terms(part, count) for part in parts], 1)
        return Choice(*found[:, np.argsort(order)])

    def _among_terms(self, places: np.ndarray, count: int) -> Choice:
        eqn, y = self._eqn, Elements.of(self._result, places)
        distinct, again = np.unique(places, return_inverse=True)
        own = _terms(eqn, distinct)
        xs = list(map(Elements.of, self._operands, own))
        actuals = np.hstack([x.actual for x in xs])[again]
        if xs[1:]:
            sizes = (x.size for x in reversed(xs))
            parts = np.hstack([x.miss * size for x, size in zip(xs, sizes, strict=True)])[again]
        else:
            parts = (xs[0].error() if kinds.has(eqn, Kind.PRODUCT) else xs[0].miss)[again]
        if kinds.has(eqn, Kind.EXTREME):
            parts *= (actuals == y.actual[:, None]) | (xs[0].shadow[again] == y.shadow[:, None])
        elif eqn.primitive.name in ("argmax", "argmin"):
            columns = np.arange(count)
            parts *= (columns == y.actual[:, None]) | (columns == y.shadow[:, None])
        column = self._drawn(y, parts, actuals, kinds.has(eqn, Kind.SUM | Kind.BILINEAR))
        found = np.hstack(own)[again, column] if count else places
        return Choice(np.where(column == NOBODY, NOBODY, column // max(count, 1)), found)

    def _anywhere(self, places: np.ndarray) -> Choice:
        """For a step such as a convolution, any element that is wrong beside its array will do."""
        y = Elements.of(self._result, places)
        chosen, found = np.full_like(places, NOBODY), places.copy()
        candidates = []
        for i, (x, atom) in enumerate(zip(self._operands, self._eqn.invars, strict=True)):
            if isinstance(atom.aval, jax.ref.AbstractRef) or not x.actual.size:
                continue
            every = Elements.of(x, np.arange(x.actual.size))
            if x.actual.shape == self._result.actual.shape:  # It may merely pass an operand on.
                pairs = zip(every[:2], y[:2], strict=True)
                same = sum(distance(a[places], b) for a, b in pairs) == 0
                chosen = np.where(same & (chosen == NOBODY), i, chosen)
            size = np.sqrt(np.mean(np.where(np.isfinite(every.shadow), abs(every.shadow), 0) ** 2))
            parts = np.where(every.miss > 0, every.miss / size if is_float(atom) else 1, 0)
            for group in np.isfinite(every.actual), ~np.isfinite(every.actual):
                for place in np.argsort(np.where(group, -parts, 0))[:8]:
                    candidates.append((i, place, parts[place], every.actual[place].real))
        if candidates:
            numbers, spots, parts, actuals = map(np.array, zip(*candidates, strict=True))
            alike = np.isfinite(actuals) | ~np.isfinite(y.actual)[:, None]
            parts = np.where(alike, parts, 0)
            column = self._drawn(y, parts, np.broadcast_to(actuals, parts.shape), False)
            free = (chosen == NOBODY) & (column != NOBODY)
            picked = column[free]
            chosen[free] = numbers[picked]
            found[free] = spots[picked]
        return Choice(chosen, found)


def _broadcast(places: np.ndarray, shape: Sequence[int], whole: Sequence[int]) -> np.ndarray:
    """The places in an operand of this shape that the elements of a larger result read."""
    if tuple(shape) == tuple(whole) or not shape:
        return places if shape else np.zeros_like(places)
    return np.ravel_multi_index(np.unravel_index(places, whole), shape, mode="clip")


def _terms(eqn: JaxprEqn, places: np.ndarray) -> list[np.ndarray]:
    """For each operand, a row for each of these elements, with the places of what it combines."""
    shape = shape_of(eqn.outvars[0])
    index = list(np.unravel_index(places, shape)) if shape else []
    summed, batch = eqn.params.get("dimension_numbers") or ([eqn.params["axes"]], [()])
    shared, rest = index[: len(batch[0])], iter(index[len(batch[0]) :])
    found = []
    for x, axes, kept in zip(eqn.invars, summed, batch, strict=True):
        sizes = shape_of(x)
        strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        fixed = dict(zip(kept, shared, strict=True))
        fixed |= {i: next(rest) for i in range(len(sizes)) if i not in (*axes, *kept)}
        start = sum((strides[axis] * i for axis, i in fixed.items()), np.zeros_like(places))
        steps = sum(np.ix_(*(strides[axis] * np.arange(sizes[axis]) for axis in axes)))
        found.append(start[:, None] + np.ravel(steps))
    return found
