"""Every rule is recognised, and gives the exact value and slope of the formula as it is written."""

import collections
import functools
import re
import types

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from jax_ascend_ops._programs.stabilize import catalog
from tests import programs, support

BY_NAME = collections.defaultdict(list)
for each in catalog.FORMULAS:
    if not each.rule.where:
        BY_NAME[each.name].append(each)
CONDITIONAL = [
    f for f in catalog.FORMULAS if f.rule.where and not f.rule.stable.endswith("like(x)")
]
OVER_AN_AXIS = [name for name in BY_NAME if name not in support.OPERATORS]
ELEMENTWISE = [name for name in BY_NAME if name in support.OPERATORS]
PRIVATE = [f for f in catalog.FORMULAS if any(x in f.operators for x in f.rule.using)]

SIZES = [1e-12, 3e-7, 1e-3, 0.3, 0.9, 0.9999, 1.7, 3.1, 6.283, 9.5, 17.0, 40.1]
X = np.array([0.0, *SIZES, *np.negative(SIZES), 95.0])
OPERANDS = {
    "x": X,
    "a": np.roll(abs(X), 3) + 0.7,
    "b": abs(X) + 0.2,
    "label": np.resize([1, 0, 0.25], X.size),
}
ROWS = np.array(
    [[16.94, 0, -3], [0, -40, -45], [100, 99, 100], [-200, -201, -230], [-1.5, -1.25, -0.75]]
)


def softplus(x):
    return mpmath.log(1 + mpmath.exp(x))


def logsumexp(x):
    return mpmath.log(sum(map(mpmath.exp, x)))


# The definitions of the functions that rules name, which mpmath computes with 500 bits.
DEFINITIONS = {
    **vars(mpmath),
    "exp": np.frompyfunc(mpmath.exp, 1, 1),
    "log": np.frompyfunc(mpmath.log, 1, 1),
    "maximum": max,
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "jax": types.SimpleNamespace(
        numpy=types.SimpleNamespace(logaddexp=lambda a, b: logsumexp([a, b])),
        nn=types.SimpleNamespace(
            relu=lambda x: max(x, 0),
            softplus=softplus,
            log_sigmoid=lambda x: -softplus(-x),
            log1mexp=lambda x: mpmath.log(1 - mpmath.exp(-x)),
            logsumexp=logsumexp,
            softmax=lambda x: np.array([mpmath.exp(each - logsumexp(x)) for each in x]),
            log_softmax=lambda x: x - logsumexp(x),
        ),
        scipy=types.SimpleNamespace(
            special=types.SimpleNamespace(
                gamma=mpmath.gamma,
                polygamma=mpmath.polygamma,
                betaln=lambda a, b: mpmath.log(mpmath.beta(a, b)),
                log_ndtr=lambda x: (
                    mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))
                ),
            )
        ),
    ),
}
STEP = mpmath.mpf(2) ** -120


def exact(formula, *operands):
    """The written formula, with its decimal constants taken at their word."""
    text = re.sub(r"\d+\.\d+", r"decimal('\g<0>')", formula.rule.written)
    names = dict(zip(formula.variables, operands, strict=True))
    return eval(text, DEFINITIONS | names | {"decimal": mpmath.mpf})


def real(value):
    return float(value) if isinstance(value, mpmath.mpf) else np.nan


@functools.cache
@mpmath.workprec(500)
def value_and_slopes(formula, *operands):
    """NaN where the formula has no real value."""
    point = np.array(list(map(mpmath.mpf, operands)))
    try:
        steps = np.eye(len(point), dtype=int) * STEP
        slopes = [exact(formula, *(point + h)) - exact(formula, *(point - h)) for h in steps]
        found = [real(exact(formula, *point)), *(real(rise / STEP / 2) for rise in slopes)]
    except (ValueError, ZeroDivisionError):
        return [np.nan] * (1 + len(point))
    return found if np.isfinite(found).all() else [np.nan] * len(found)


def assert_within(got, expected, ulps, message, floor=0.0):
    """Compares where the exact result is 0, or is a normal number of the result's type."""
    limits, size = jnp.finfo(got.dtype), abs(expected)
    lowest = max(float(limits.smallest_normal), 1e-100)
    judged = (size == 0) | ((size > lowest) & (size < float(limits.max)))
    assert judged.sum() >= 4, message
    unit = float(limits.eps) * 2 ** np.floor(np.log2(np.maximum(size[judged], floor + lowest)))
    error = abs(np.float64(got)[judged] - expected[judged]) / unit
    np.testing.assert_array_less(error, ulps, message)


def bound(formula, dtype):
    """In ULP. An operator rounds once; the other stable forms take two or three steps."""
    if "x" in formula.variables and formula.variables[1:]:
        return 2
    loose = formula.name in ("gamma", "trigamma", "betaln", "log_ndtr", "logaddexp")
    return 2 if dtype == "float64" else 1.5 if formula.rule.using else 1 if loose else 0.51


class RuleTest(parameterized.TestCase):
    @parameterized.parameters("float32", "bfloat16", "float16", "float64")
    def test_every_rule_recognises_its_own_formula(self, dtype):
        for formula in catalog.FORMULAS:
            if formula.name == "log_ndtr" and "16" in dtype:
                continue  # JAX has none.
            with self.subTest(formula.rule.written), jax.enable_x64(dtype == "float64"):
                types = [support.shaped(2, 1, 5, dtype=dtype)] * len(formula.variables)
                report = ops.substitutions(ops.stabilize(formula.written), *types)
                self.assertIn(formula.name, report.replaced)

    @parameterized.product(name=ELEMENTWISE, dtype=["float32", "bfloat16", "float64"])
    def test_values_and_slopes_are_those_of_the_exact_formula(self, name, dtype):
        if (name, dtype) == ("log_ndtr", "bfloat16"):
            self.skipTest("JAX has none")
        operands = {key: x.astype(jnp.dtype(dtype)) for key, x in OPERANDS.items()}

        def run(operands):
            for formula in BY_NAME[name]:
                y, pull = jax.vjp(
                    ops.stabilize(formula.written), *map(operands.get, formula.variables)
                )
                yield y, *(pull(jnp.ones_like(y)) if dtype == "float32" else ())

        with jax.enable_x64(dtype == "float64"):
            results = programs.run(lambda operands: list(run(operands)), operands)
        for formula, (y, *slopes) in zip(BY_NAME[name], results, strict=True):
            points = zip(*(np.float64(operands[key]) for key in formula.variables), strict=True)
            value, *wanted = np.transpose([value_and_slopes(formula, *p) for p in points])
            if "log_of_one_plus" in formula.rule.stable:  # Further out, the sum itself underflows.
                value, *wanted = np.where(abs(X) < 9, [value, *wanted], np.nan)
            cancels = getattr(formula.owner, "cancels", None)
            message, floor = formula.rule.written, 2.0**-10 if cancels else 0.0
            assert_within(y, value, bound(formula, dtype), message, floor)
            for got, slope in zip(slopes, wanted, strict=False):
                assert_within(got, slope, 4, f"the slope of {message}", floor=2.0**-100)

    def test_every_stable_form_is_rounded_once_when_wide(self):
        formulas = [formula for name in ELEMENTWISE for formula in BY_NAME[name]]
        operands = {key: np.float32(x) for key, x in OPERANDS.items()}
        operands["b"] = np.roll(operands["b"], 2) * np.float32(1.37)

        def run(operands):
            return [f.written(*map(operands.get, f.variables)) for f in formulas]

        results = programs.run(ops.stabilize(run, wide=True), operands)
        for formula, y in zip(formulas, results, strict=True):
            points = zip(*(np.float64(operands[key]) for key in formula.variables), strict=True)
            value = np.array([value_and_slopes(formula, *p)[0] for p in points])
            with self.subTest(formula.rule.written):
                assert_within(y, value, 0.51, formula.rule.written)

    @parameterized.parameters(*range(len(CONDITIONAL)))
    def test_a_rule_with_a_condition_is_right_inside_it_and_as_written_outside(self, index):
        formula = CONDITIONAL[index]
        sizes = [1e-30, 3e-7, 0.01, 0.3, 7.1, 3e9, 1e30]
        values = {"x": [*sizes, -1e-5, -0.3, -9], "a": [1e-9, 0.7, -0.2, 11], "b": [0, 3e-9]}
        grid = np.float32(np.meshgrid(*map(values.get, formula.variables)))
        operands = dict(zip(formula.variables, grid.reshape(len(grid), -1), strict=True))

        def results(wrapper):
            y, pull = jax.vjp(wrapper(formula.written), *operands.values())
            return jnp.stack([y, *pull(jnp.ones_like(y))])

        got, written = programs.run(lambda: (results(ops.stabilize), results(ops.substitute)))
        inside = eval(formula.rule.where, {"inf": np.inf}, operands)
        np.testing.assert_allclose(got[:, ~inside], written[:, ~inside], 1e-5)
        points = np.float64([*operands.values()]).T[inside]
        exact = np.transpose([value_and_slopes(formula, *point) for point in points])
        exact[1:, abs(points[:, 0]) < 1e-20] = np.nan  # The reference's step is too long there.
        for each, wanted in zip(got[:, inside], exact, strict=True):
            assert_within(each, wanted, 8, formula.rule.written, floor=2.0**-100)

    @parameterized.parameters(*OVER_AN_AXIS)
    def test_the_tail_is_kept_over_an_axis(self, name):
        rows = ROWS.astype(np.float32)
        for formula in BY_NAME[name]:
            fn = ops.stabilize(jax.vmap(formula.written))
            y, whole = programs.run(lambda x, fn=fn: (fn(x), jax.jacrev(fn)(x)), rows)
            slopes = np.einsum("i...ij->i...j", whole)
            with mpmath.workprec(500):
                points = np.vectorize(mpmath.mpf)(np.float64(rows))
                value = np.float64([exact(formula, row) for row in points])
                steps = np.eye(3, dtype=int) * STEP
                rises = [[exact(formula, p + h) - exact(formula, p) for h in steps] for p in points]
                wanted = np.moveaxis(np.float64(np.array(rises) / STEP), 1, -1)
            near_zero = name == "logsumexp" and rows[:, 0] == -1.5  # Its terms add up to 0.98.
            np.testing.assert_allclose(np.where(near_zero, value, y), value, rtol=1e-6)
            np.testing.assert_allclose(y, value, rtol=1e-6, atol=6e-8)
            np.testing.assert_allclose(slopes, wanted, rtol=2e-6, err_msg=formula.rule.written)

    @parameterized.product(
        index=list(range(len(PRIVATE))),
        mode=["high_precision", "portable"],
        dtype=["float32", "float64"],
    )
    def test_a_private_operator_rounds_once(self, index, mode, dtype):
        formula, rng = PRIVATE[index], np.random.default_rng(0)
        x = np.concatenate([rng.uniform(0, 13, 400), 2 ** rng.uniform(-55, 5, 400)]).astype(dtype)
        with jax.enable_x64(dtype == "float64"), mpmath.workprec(300):
            y = ops.stabilize(formula.written, mode=mode)(x)
            values = [exact(formula, mpmath.mpf(float(each))) for each in x]
            errors = [
                abs(a - b) / np.spacing(y.dtype.type(b))
                for a, b in zip(y.tolist(), values, strict=True)
            ]
        self.assertLess(max(errors), 0.51 if (mode, dtype) == ("high_precision", "float32") else 1)

    def test_no_rule_matches_with_a_constant_changed_or_a_gradient_stopped(self):
        for formula in catalog.FORMULAS:
            text = formula.rule.written
            constants = re.finditer(r"(?<![\w.])(?<!\*\* )(\d+\.\d+|\d+|pi)\b", text)
            changes = [(m, f"({m[0]} + 0.001)") for m in constants if "polygamma" not in text]
            if len(uses := list(re.finditer(r"\bx\b", text))) > 1:
                changes += [(uses[-1], "jax.lax.stop_gradient(x)"), (uses[0], "(x + 1)")]
            for place, new in changes:
                altered = text[: place.start()] + new + text[place.end() :]
                alike = catalog.Formula(formula.owner, formula.rule._replace(written=altered))
                types = [support.shaped(5)] * len(formula.variables)
                sites = ops.substitutions(ops.stabilize(alike.written), *types).sites
                with self.subTest(altered):
                    self.assertNotIn(f"replaces {text}", [site.fate for site in sites])


if __name__ == "__main__":
    absltest.main()
