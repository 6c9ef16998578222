"""Writes the coefficients and patches of the short formulas for float16 and bfloat16.

Run it with `make tables`. Given operators' names, it refits only those.

A fit starts from least squares. Linear programs then move each result clear of the ends of its
rounding interval, and a search tries the coefficients' last bits. An input gets a patch if any way
of fusing products, or any error that a GPU's division may have, still misrounds it.
"""

import pathlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, sparse

from jax_ascend_ops import _table
from jax_ascend_ops._arithmetic import narrow_tables
from jax_ascend_ops._core.narrow import ShortFormula
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import judge, ulp
from tools import emulator, workers

TARGET = pathlib.Path(narrow_tables.__file__)
_MARGINS = (0.5, 1, 2, 3, 5, 12)  # In float32 ULP, to try for.
_NEAR = 64  # Only results this many float32 ULP from a tie, or nearer, can go wrong in the search.
_ROWS = 150  # Each linear program takes in so many more of the results that are nearest a tie.
_TRIALS = 200
_TINY = 2.0**-126


def declared():
    """Each short formula, by its operator's name and its type."""
    return {
        (name, dtype): method
        for name, operator in _table.OPERATORS.items()
        for case, method in operator.exceptions.items()
        if isinstance(method, ShortFormula)
        for dtype in case.columns
    }


class Problem:
    """Every input that a formula must get right, with the ends of its rounding interval."""

    @np.errstate(all="ignore")
    def __init__(self, name, dtype, short):
        self.short, dtype = short, np.dtype(dtype)
        cases = (case for case, each in _table.OPERATORS[name].exceptions.items() if each is short)
        self.on_cpu = any(case.platform != "accelerator" for case in cases)
        words = np.arange(2 ** (15 if _table.OPERATORS[name].symmetry else 16), dtype=np.uint16)
        words = words[0x80:] if short.slope else words
        exact = judge.exact_values(*references.resolve(name), words.view(dtype))
        wanted = ulp.nearest(exact, dtype)
        kept = ~(short.flushes & (abs(exact.high) < float(jnp.finfo(dtype).tiny)))
        self.words, self.exact, wanted = words[kept], exact.high[kept], wanted[kept]
        self.x, self.wanted = self.words.view(dtype).astype(np.float32), wanted.astype(dtype)

        self.ordinary = np.isfinite(wanted) & (wanted != 0)
        below, above = (
            ulp.widen((self.wanted.view(np.int16) + np.int16(step)).view(dtype)) for step in (-1, 1)
        )
        above = np.where(np.isfinite(above), above, 2 * wanted - below)
        self.low, self.high = np.sort([(wanted + below) / 2, (wanted + above) / 2], axis=0)
        # A CPU would flush a result that falls just short of the smallest normal float32.
        self.low = np.where(wanted >= _TINY, np.maximum(self.low, _TINY), self.low)
        self.unit = np.spacing(abs(wanted).astype(np.float32)).astype(float)

        # With float64 coefficients, all that follows the range reduction is free of rounding.
        def smooth(c):
            return short.formula(list(c), self.x[self.ordinary]) / self.unit[self.ordinary]

        self.smooth, self.jacobian = jax.jit(smooth), jax.jit(jax.jacfwd(smooth))
        # Stand-ins, by which the emulator finds the coefficients among the formula's constants.
        self.marks = [float(np.float32(np.euler_gamma + i)) for i in range(short.terms)]
        self.program = emulator.Program(lambda x: [short.formula(self.marks, x)], np.float32)

    def _in_units(self, values):
        return (values / self.unit)[self.ordinary]

    def least_squares(self, rng):
        """The best of a few starts, since a quotient's error has local minima."""
        target = self._in_units(self.exact)
        found = [
            optimize.least_squares(
                lambda c: np.asarray(self.smooth(c)) - target,
                10 ** rng.uniform(-4, 0, self.short.terms),
                lambda c: np.asarray(self.jacobian(c)),
                method="lm",
                x_scale="jac",
                max_nfev=100,
            )
            for _ in range(8 if self.program.divides else 1)
        ]
        return min(found, key=lambda fit: fit.cost).x

    def cleared(self, c, margin):
        """Coefficients near `c` that leave the least sum of shortfalls from that margin."""
        low, high = self._in_units(self.low), self._in_units(self.high)
        rows = np.zeros(low.size, bool)
        # Steps start as large as the fit's error, and shrink as a quotient's slopes settle.
        error = np.asarray(self.smooth(c)) - self._in_units(self.exact)
        for limit in np.geomspace(max(abs(error).max(), _NEAR), _NEAR / 16, 12):
            y, slopes = np.asarray(self.smooth(c)), np.asarray(self.jacobian(c))
            room = np.minimum(y - low, high - y) - margin
            rows[np.argsort(np.where(slopes.any(1), room, np.inf))[:_ROWS]] = True
            # In an orthogonal basis the program is well conditioned, and a step can be limited.
            basis = np.linalg.inv(np.linalg.qr(slopes, "r")) * np.sqrt(y.size)
            side, count = np.where(y - low < high - y, -1.0, 1.0)[rows], rows.sum()
            matrix = sparse.hstack([side[:, None] * (slopes[rows] @ basis), -sparse.eye(count)])
            # A result that stays far out weighs less, since one patch mends it however far it is.
            costs = np.r_[np.zeros(c.size), 1 / (limit + np.maximum(-room[rows], 0))]
            limits = [(-limit / 4, limit / 4)] * c.size + [(0, None)] * count
            c = c + basis @ optimize.linprog(costs, matrix, room[rows], bounds=limits).x[: c.size]
        return c.astype(np.float32)

    @np.errstate(all="ignore")
    def failures(self, c, chosen, compilers):
        """Which of the chosen inputs some compiler or device misrounds."""
        replaced, wanted = dict(zip(self.marks, c, strict=True)), self.wanted[chosen]
        failed = np.zeros(wanted.size, bool)
        for error in emulator.DIVISION_ERRORS if self.program.divides else [0]:
            for fuse in emulator.compilers(compilers):
                (y,) = self.program(self.x[chosen], fuse, replaced, error)
                same = y.astype(wanted.dtype).view(np.uint16) == wanted.view(np.uint16)
                failed |= ~(same | np.isnan(y) & np.isnan(wanted))
                failed |= (abs(y) < _TINY) & (abs(wanted.astype(np.float32)) >= _TINY)
                # A CPU's quick cast would not break a tie to even.
                if self.on_cpu and wanted.dtype == jnp.bfloat16:
                    failed |= y.view(np.uint32) & 0xFFFF == 0x8000
        return failed

    def searched(self, c, rng):
        """`c` with its last bits changed at random, wherever that misrounds no more inputs."""
        y, near = np.asarray(self.smooth(c.astype(float))), np.zeros(self.x.size, bool)
        room = np.minimum(y - self._in_units(self.low), self._in_units(self.high) - y)
        near[self.ordinary] = room < _NEAR
        count = self.failures(c, near, 4).sum()
        for _ in range(_TRIALS):
            if not count:
                break
            steps = (
                rng.integers(-2, 3, c.size) * 4 ** rng.integers(0, 3) * (rng.random(c.size) < 0.4)
            )
            trial = (c.view(np.int32) + steps.astype(np.int32)).view(np.float32)
            if (found := self.failures(trial, near, 4).sum()) <= count:
                c, count = trial, found
        return c


def fit(key, short=None):
    """One formula's coefficients and patches."""
    with jax.enable_x64(True):
        problem = Problem(*key, short or declared()[key])
        rng, everything = np.random.default_rng(0), slice(None)
        start = problem.least_squares(rng)
        tried = [problem.cleared(start, margin) for margin in _MARGINS]
        tried.sort(key=lambda c: problem.failures(c, everything, 2).sum())
        found = [problem.searched(c, rng) for c in tried[:2]]
    failed = [problem.failures(c, everything, 32) for c in found]
    best = int(np.argmin([each.sum() for each in failed]))
    arguments, results = problem.words[failed[best]], problem.wanted[failed[best]].view(np.uint16)
    print(*key, f"{found[best].size} terms, {arguments.size} patched", flush=True)
    coefficients = tuple(float(c).hex().replace("0000000p", "p") for c in found[best])
    return coefficients, dict(zip(arguments.tolist(), results.tolist(), strict=True))


def _source(coefficients, patches):
    yield '"""Generated by tools/generate_narrow.py (`make tables`). Do not edit."""'
    yield ""
    yield "# fmt: off"
    yield "# For each operator and type, in the order in which its short formula reads them."
    yield "COEFFICIENTS: dict[tuple[str, str], tuple[str, ...]] = {"
    for (name, dtype), terms in sorted(coefficients.items()):
        yield f'    ("{name}", "{dtype}"): ('
        for i in range(0, len(terms), 4):
            yield "        " + " ".join(f'"{term}",' for term in terms[i : i + 4])
        yield "    ),"
    yield "}"
    yield ""
    yield "# For each operator and type: the bits of an argument, and of the result there."
    yield "PATCHES: dict[tuple[str, str], dict[int, int]] = {"
    for (name, dtype), pairs in sorted(item for item in patches.items() if item[1]):
        yield f'    ("{name}", "{dtype}"): {{'
        yield from (f"        0x{x:04X}: 0x{y:04X}," for x, y in sorted(pairs.items()))
        yield "    },"
    yield "}"


def main(names):
    known = declared()
    choices = sorted({name for name, _ in known})
    if unknown := set(names) - set(choices):
        raise SystemExit(
            f"cannot fit {', '.join(sorted(unknown))}; choose from {', '.join(choices)}"
        )
    coefficients, patches = (
        {key: value for key, value in table.items() if key in known}
        for table in (narrow_tables.COEFFICIENTS, narrow_tables.PATCHES)
    )
    keys = [key for key in known if key[0] in (names or choices)]
    with workers.pool() as pool:
        for key, entries in zip(keys, pool.map(fit, keys), strict=True):
            coefficients[key], patches[key] = entries
    TARGET.write_text("\n".join(_source(coefficients, patches)) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
