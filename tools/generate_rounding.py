"""Writes the coefficients and patches of the correctly rounded kernels, and their hardest inputs.

Run it with `make tables`, on the newest jax. Given operators' names, it refits only those.

Among 2^32 inputs, dozens have an exact result that lies nearer a tie than float64's own rounding
errors. So the coefficients are fitted to push those within 2^-17 ULP of one to its correct side. An
input that any of 512 ways to fuse still misrounds gets a patch, which costs as much as a term.
"""

import json
import pathlib
import sys
from fractions import Fraction
from unittest import mock

import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._arithmetic import fits, rounding_tables
from jax_ascend_ops._arithmetic.numbers import Summed
from jax_ascend_ops._core import dispatch, modes
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import ulp
from tools import emulator, generate_tables, interval_fit, near_ties, workers

TARGET = pathlib.Path(rounding_tables.__file__)
HARDEST = pathlib.Path(__file__).parents[1] / "tests" / "hardest_inputs.json"
_HARDEST_COUNT = 32
_START = generate_tables.Grade(0, 53, 53)

# These get the same coefficients, so that a loop with both evaluates their polynomials once.
TOGETHER = ("cosh", "sinh")


def _results(group):
    """Each result of these operators, and whose it is."""
    return [(part.name, name) for name in group for part in _table.OPERATORS[name].results]


def _cases(group):
    columns = []
    for index, (part, name) in enumerate(_results(group)):
        anchors = np.float32(_table.OPERATORS[name].correct_rounding.anchors)
        x = np.concatenate([near_ties.inputs(part), anchors])
        exact = references.precise_values(*references.resolve(part), ulp.widen(x))
        wanted = ulp.nearest(exact, np.float32)
        odd = ulp.rounded_to_odd(exact)
        unit = 2.0 ** ulp.unit_exponent(odd, np.float32).astype(float)
        tie = (np.floor(odd / unit) + 0.5) * unit
        distance = abs(exact.high - tie + exact.tail * np.spacing(abs(exact.high))) / unit
        columns.append((x, np.full(x.size, index), wanted, tie, distance))
    cases = interval_fit.Cases(*map(np.concatenate, zip(*columns, strict=True)))
    return cases[np.isfinite(cases.wanted)]


def _traced(group):
    """The formulas with and without `lax.fma`, and the minimax fits that they were traced with."""
    starts = {}

    def minimax(fit, grade, name):
        terms = _table.OPERATORS[name].correct_rounding.terms[fit.name]
        starts[fit] = generate_tables.fit_with(terms, fit, _START)[0]
        return starts[fit]

    def results(fused, x):
        for operator in map(_table.OPERATORS.get, group):
            form = modes.ROUNDED, "cpu", x.dtype, fused
            arithmetic, formula, _ = dispatch.method_for(operator, *form)
            numbers = formula(arithmetic, x)
            for number in numbers if operator.parts else [numbers]:
                value, is_summed = number.value, isinstance(number, Summed)
                yield from (value, number.head, number.tail) if is_summed else (value, value, 0.0)

    with mock.patch.object(fits, "coefficients", minimax):
        plain = emulator.Program(lambda x: list(results(False, x)), np.float32)
        fused = emulator.Program(lambda x: list(results(True, x)), np.float32)
    return [plain] if plain.steps == fused.steps else [plain, fused], starts


def _hardest(cases, failed):
    # Tiny arguments repeat one significand in binade after binade, and one of each will do.
    x = cases.x[np.argsort(cases.distance, kind="stable")]
    first = np.sort(np.unique(np.frexp(x)[0], return_index=True)[1])[:_HARDEST_COUNT]
    return " ".join(f"{word:08x}" for word in np.union1d(x[first], failed.x).view(np.uint32))


def _fit(group):
    """These operators' polynomials, patches and hardest inputs."""
    cases, (programs, starts) = _cases(group), _traced(group)
    free = [float(c) for fit, terms in starts.items() for c in terms[bool(fit.constant_term) :]]
    best, failed = interval_fit.fitted(interval_fit.Model(programs, free), cases)
    moved = dict(zip(map(Fraction, free), best.tolist(), strict=True))
    polynomials = {
        (fit.name, name): tuple(float(moved.get(c, c)).hex() for c in terms)
        for fit, terms in starts.items()
        for name in group
    }
    patches, results = {}, _results(group)
    words = (y.astype(np.float32).view(np.uint32).tolist() for y in (failed.x, failed.wanted))
    for index, x, wanted in zip(failed.result, *words, strict=True):
        patches.setdefault(results[index], {})[x] = wanted
    operators = np.array([name for _, name in results])
    hardest = {
        name: _hardest(*(each[operators[each.result] == name] for each in (cases, failed)))
        for name in group
    }
    print(f"{', '.join(group)}: {cases.x.size} near ties, {failed.x.size} patched", flush=True)
    return polynomials, patches, hardest


def _source(polynomials, patches):
    yield '"""Generated by tools/generate_rounding.py (`make tables`). Do not edit."""'
    yield ""
    yield "# fmt: off"
    yield "# For each polynomial and operator, constant term first."
    yield "POLYNOMIALS: dict[tuple[str, str], tuple[str, ...]] = {"
    for (fit, operator), terms in sorted(polynomials.items()):
        yield f'    ("{fit}", "{operator}"): ('
        for i in range(0, len(terms), 3):
            yield "        " + " ".join(f'"{term}",' for term in terms[i : i + 3])
        yield "    ),"
    yield "}"
    yield ""
    yield "# For each result and operator: the bits of an argument, and of the result there."
    yield "PATCHES: dict[tuple[str, str], dict[int, int]] = {"
    for (part, operator), pairs in sorted(patches.items()):
        yield f'    ("{part}", "{operator}"): {{'
        yield from (f"        0x{x:08X}: 0x{y:08X}," for x, y in sorted(pairs.items()))
        yield "    },"
    yield "}"


def main(names):
    known = _table.ROUNDABLE
    if unknown := set(names) - set(known):
        raise SystemExit(f"cannot fit {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    groups = {TOGETHER if name in TOGETHER else (name,) for name in names or known}
    kept = set(known).difference(*groups)
    polynomials, patches = (
        {key: value for key, value in table.items() if key[1] in kept}
        for table in (rounding_tables.POLYNOMIALS, rounding_tables.PATCHES)
    )
    hardest = json.loads(HARDEST.read_text())
    with workers.pool() as pool:
        for entries in pool.map(_fit, sorted(groups)):
            for table, more in zip((polynomials, patches, hardest), entries, strict=True):
                table.update(more)
    TARGET.write_text("\n".join(_source(polynomials, patches)) + "\n")
    HARDEST.write_text(json.dumps(hardest, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
