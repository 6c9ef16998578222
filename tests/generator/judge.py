"""Wherever plain JAX agrees with float64, at an input and near it, the wrapped program must too."""

import contextlib
import re
import traceback
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tests import programs
from tests.generator import internals, witnesses

# Plain JAX is right within the first relative error, and a wrapper is wrong beyond the second.
_MARGINS = {32: (1e-3, 0.03), 16: (0.03, 0.15)}
_DISTANCES = 0, 2**-21, 2**-7, 2**-6, 2**-5  # The relative distances of the neighbours.
_SETS, _EAGER_SETS, _MOST_RETRIED_SETS = 18, 9, 3


class Failure(NamedTuple):
    kind: str
    detail: str
    inputs: list


class Verdict(NamedTuple):
    """`judged` counts the elements at which plain JAX is right, less those found to be lucky."""

    elements: int = 0
    judged: int = 0
    failure: Failure | None = None


@contextlib.contextmanager
def usual_rules():
    """Programs are written for JAX's default promotion, and overflow on purpose."""
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _flat(results):
    return np.concatenate([np.asarray(y).astype(np.float64).ravel() for y in results])


def _each(fn, inputs, dtype=None):
    """A row of results for each set of inputs."""
    sets = zip(*(x.astype(dtype or x.dtype) for x in inputs), strict=True)
    return np.stack([_flat(fn(*map(np.asarray, each))) for each in sets])


def _neighbour(x, distance, rng):
    moved = (np.float64(x) * (1 + distance * rng.uniform(-1, 1, x.shape))).astype(x.dtype)
    return np.where(np.isfinite(moved), moved, x)


def _types(results):
    return [(y.shape, y.dtype.name, jax.typeof(y).weak_type) for y in results]


class _Trial:
    def __init__(self, case):
        self.case, self._rng = case, np.random.default_rng(case.seed)
        inputs = case.inputs(_SETS if case.layers[-1:] == ("jax.jit({})",) else _EAGER_SETS)
        self.points = [[_neighbour(x, each, self._rng) for x in inputs] for each in _DISTANCES]
        self.narrow = "f16" in case.dtype + case.definition()
        self.near, self.far = _MARGINS[16 if self.narrow else 32]

        self._plain, self._wide = (
            jax.jit(case.function(wide=wide), compiler_options=programs.UNOPTIMIZED)
            for wide in (False, True)
        )
        self.example = self._plain(*self.arguments(0))
        limits = [jnp.finfo(y.dtype) for y in self.example]
        sizes = [y.size for y in self.example]
        self.floor = np.repeat([float(each.smallest_normal) for each in limits], sizes)
        # Only float16 keeps its subnormals.
        least = [float(x.smallest_subnormal if x.nexp < 8 else x.smallest_normal) for x in limits]
        self.least = np.repeat(least, sizes)
        ceiling = np.repeat([float(each.max) / 2 for each in limits], sizes)
        self.plain, self.exact = np.stack(list(map(self.plain_and_exact, self.points)), 1)
        self.judged = (self.is_right(self.plain, self.exact) & (abs(self.exact) < ceiling)).all(0)

    def plain_and_exact(self, inputs):
        with jax.enable_x64(True):
            exact = _each(self._wide, inputs, np.float64)
        return _each(self._plain, inputs), exact

    def arguments(self, index):
        return [jnp.asarray(x[index]) for x in self.points[0]]

    def is_right(self, got, exact):
        return abs(got - exact) <= self.near * abs(exact) + self.least

    def is_wrong(self, got, exact):
        return ~(abs(got - exact) <= self.far * abs(exact) + 4 * self.floor)

    def second_opinions(self, index):
        """Masks of the elements that can still be judged. These take too long to ask every time."""
        # A result such as a sign is right half of the time, however wrong its operand is.
        distances = np.geomspace(2**-12, 2**-4, 40)
        more = [
            np.stack([_neighbour(x[index], distance, self._rng) for distance in distances])
            for x in self.points[0]
        ]
        plain_nearby, exact_nearby = self.plain_and_exact(more)
        yield self.is_right(plain_nearby, exact_nearby).all(0)
        exact, wide = self.exact[0, index], self.case.function(wide=True)
        plain, has_pi = self.case.function(), "np.pi" in self.case.definition()
        mode = "high_performance" if "high_performance" in self.case.call(True) else "portable"

        def in_float64(witness):
            with jax.enable_x64(True), witness:
                return _flat(wide(*(jnp.asarray(np.float64(x[index])) for x in self.points[0])))

        is_wider = re.search("f32|bf16", self.case.dtype + self.case.definition())
        yield self.is_right(in_float64(witnesses.range_of("f4" if is_wider else "f2")), exact)
        for trial in range(witnesses.TRIALS):
            doubted = in_float64(witnesses.doubted_float64(trial, has_pi))
            yield abs(doubted - exact) <= 1e-6 * abs(exact) + 1e-20 * self.floor
            with witnesses.other_roundings(trial, mode, has_pi):
                other = _flat(plain(*self.arguments(index)))
                nearby = _flat(plain(*(jnp.asarray(x[4 * trial]) for x in more)))
            yield self.is_right(other, exact) & self.is_right(nearby, exact_nearby[4 * trial])
        if "grad" in self.case.call(False):
            with witnesses.less_headroom():
                other = _flat(plain(*self.arguments(index)))
            yield self.is_right(other, exact)
        yield self.is_right(_flat(jax.jit(plain)(*self.arguments(index))), exact)

    def wrong_value(self, wrapped, got):
        suspects = self.judged & self.is_wrong(got, self.exact[0])
        if self.narrow and suspects.any():
            # In 16 bits, luck at every neighbour is not rare enough. A fault must show at two more.
            others = np.stack([_each(wrapped, each) for each in self.points[-3:]])
            suspects &= self.is_wrong(others, self.exact[-3:]).sum(0) >= 2
        for index in np.argsort(-suspects.sum(1), kind="stable")[:_MOST_RETRIED_SETS]:
            opinions = self.second_opinions(index)
            while suspects[index].any():
                try:
                    sound = next(opinions)
                except StopIteration:
                    break
                except Exception:  # Plain JAX cannot run it one primitive at a time.
                    sound = False
                self.judged[index] &= sound
                suspects[index] &= sound
            if suspects[index].any():
                i = suspects[index].argmax()
                detail = (
                    f"Element {i} of the joined results is {got[index, i]:.8g}. Plain JAX gives "
                    f"{self.plain[0, index, i]:.8g}, and float64 {self.exact[0, index, i]:.8g}."
                )
                return Failure("wrong value", detail, self.arguments(index))
        return None

    def failure(self):
        first = self.arguments(0)
        with internals.lowered_thresholds() if self.case.lowered else contextlib.nullcontext():
            try:
                wrapped = self.case.function(wrapped=True)
                types, got = _types(wrapped(*first)), _each(wrapped, self.points[0])
            except Exception as error:
                if isinstance(error, ValueError) and re.match("reproducible cannot", str(error)):
                    self.judged[:] = False
                    return None
                where = traceback.extract_tb(error.__traceback__)[-1].name
                return Failure(f"{type(error).__name__} in {where}", str(error)[:500], first)
            if types != _types(self.example):
                return Failure("changed type", f"{types} for {_types(self.example)}", first)
            return self.wrong_value(wrapped, got)


def verdict(case):
    with usual_rules():
        try:
            trial = _Trial(case)
        except Exception:  # Plain JAX cannot compile it.
            return Verdict()
        failure = trial.failure()
    return Verdict(trial.judged.size, int(trial.judged.sum()), failure)


def report(case, failure):
    heading = f"{failure.kind}: {failure.detail}".replace("\n", "\n# ")
    return f"# {heading}\n{case.script(failure.inputs)}"
