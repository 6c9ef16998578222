"""Moves a kernel's coefficients until every result falls on the right side of its nearest tie.

This is the method of RLIBM (Lim and Nagarakatte): a result need only land in its rounding interval,
and that is a linear constraint on the coefficients. Here the constraints come from the whole
kernel, made linear about a minimax fit, under many ways to fuse its multiplications.
"""

import dataclasses

import numpy as np
from scipy import optimize, sparse

from tools import emulator

_UNIT = 2.0**-29  # Of margins, in ULP of a float32: the last place of a float64.
_SMALLEST_NORMAL = 2.0**-126
_ATTEMPTS = 40


@dataclasses.dataclass(frozen=True)
class Cases:
    """Arguments, each with the index of one result whose true value is near a tie.

    Attributes:
      wanted: The correctly rounded result.
      tie: The tie beside it.
      distance: How far the true value is from that, in ULP.
    """

    x: np.ndarray
    result: np.ndarray
    wanted: np.ndarray
    tie: np.ndarray
    distance: np.ndarray

    def __getitem__(self, rows):
        return Cases(*(column[rows] for column in vars(self).values()))


class Model:
    """A formula's float64 results as a function of its free coefficients.

    Each program gives a value, a head and a tail for each result, and holds `start` as constants.
    """

    def __init__(self, programs, start):
        self.programs, self.start = programs, np.array(start)

    def _runs(self, cases, coefficients, compilers):
        replaced = dict(zip(self.start.tolist(), coefficients.T[..., None], strict=True))
        for program in self.programs:
            for fuse in emulator.compilers(compilers):
                outputs = program(cases.x, fuse, replaced)
                yield [np.choose(cases.result, outputs[i::3]) for i in range(3)]

    def margins(self, cases, coefficients, compilers):
        """For each row of coefficients and each case, the least margin under any compiler."""
        side = _UNIT * 2 * (cases.wanted - cases.tie)
        runs = self._runs(cases, coefficients, compilers)
        return np.min([((head - cases.tie) + tail) / side for _, head, tail in runs], axis=0)

    @np.errstate(all="ignore")
    def failures(self, cases, coefficients, compilers):
        """Where any of the compilers misrounds. A subnormal is raised, as in a kernel."""
        lift = np.copysign(_SMALLEST_NORMAL, cases.tie) * (abs(cases.tie) < _SMALLEST_NORMAL)
        failed = False
        for value, _, _ in self._runs(cases, coefficients, compilers):
            failed = failed | ((value + lift).astype(np.float32) != cases.wanted + lift)
        return failed

    def slopes(self, cases):
        """The margins' derivatives, with a column for each coefficient."""
        steps = np.diag(abs(self.start)) * 2.0**-16
        for _ in range(2):  # The second steps all move a result by about as much.
            up, down = self.start + steps, self.start - steps
            change = self.margins(cases, up, 2) - self.margins(cases, down, 2)
            steps = steps * 2.0**35 / np.maximum(abs(change).max(axis=1), 1)
        return change.T / np.diag(up - down)


def _directions(slopes):
    """Independent changes of the coefficients, each of which moves the margins by about 1."""
    scales = np.linalg.norm(slopes, axis=0)
    _, sizes, rows = np.linalg.svd(slopes / scales, full_matrices=False)
    kept = sizes > 1e-8 * sizes[0]
    directions = rows[kept] / scales
    return directions / abs(slopes @ directions.T).max(axis=0)[:, None]


def _linear_program(margins, slopes, reach, generator):
    """The move that leaves the fewest margins negative, and the others wide if it can."""
    rows, count = slopes.shape
    one, weights = sparse.eye(rows), generator.lognormal(size=rows)
    matrix = -sparse.bmat([[slopes, one, None], [slopes, None, one]])
    limits = np.concatenate([margins - 0.1, margins - 3])
    bounds = [(-reach, reach)] * count + [(0, None)] * 2 * rows
    for _ in range(3):  # Reweighting gives up a few cases wholly, rather than many by a little.
        costs = np.concatenate([np.zeros(count), weights, weights / 50])
        solution = optimize.linprog(costs, matrix, limits, bounds=bounds).x
        weights = 1 / (0.5 + solution[count : count + rows])
    return solution[:count]


def _attempt(model, cases, slopes, generator):
    best, directions = model.start, _directions(slopes)

    def nearest_to_failing(count):
        return cases[np.argsort(model.margins(cases, best[None], 2)[0], kind="stable")[:count]]

    def around(count, spread):
        return best + spread * generator.normal(size=(count, len(directions))) @ directions

    pulls = slopes @ directions.T
    for reach in (100, 30, 10):
        # Rounding errors change with any coefficient, so plan for the mean of a few.
        trials = around(6, 1.0)
        margins = (model.margins(cases, trials, 4) - (trials - best) @ slopes.T).mean(axis=0)
        near = margins < 3 + reach * abs(pulls).sum(axis=1)
        best = best + _linear_program(margins[near], pulls[near], reach, generator) @ directions

    # What is left is down to the last bits, where luck can be searched for.
    for spread in (0.3, 1.0, 0.3, 0.1, 0.5, 0.03, 0.2, 0.1):
        rows = nearest_to_failing(80)
        if not model.failures(rows, best[None], 64).any():
            break
        trials = around(1500, spread)
        trials = trials[np.argsort(model.failures(rows, trials, 3).sum(1), kind="stable")[:40]]
        trials = np.vstack([best, trials])
        best = trials[model.failures(rows, trials, 64).sum(axis=1).argmin()]

    rows = nearest_to_failing(400)
    if model.failures(cases, best[None], 4).sum() > model.failures(rows, best[None], 4).sum():
        raise ValueError("hundreds of results are misrounded: a polynomial needs more terms")
    return best, rows[model.failures(rows, best[None], 512)[0]]


def fitted(model, cases):
    """The best coefficients found, and the cases that they still get wrong."""
    if not model.start.size:  # The formula has no fitted polynomial.
        return model.start, cases[model.failures(cases, model.start[None], 512)]
    slopes, attempts = model.slopes(cases), []
    for seed in range(_ATTEMPTS):
        attempts.append(_attempt(model, cases, slopes, np.random.default_rng(seed)))
        if attempts[-1][1].x.size == 0:
            break
    return min(attempts, key=lambda attempt: attempt[1].x.size)
