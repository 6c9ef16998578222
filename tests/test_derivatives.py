"""Derivatives, against differences of each operator's independent reference."""

import functools

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jax_ascend_ops as ops
from jax_ascend_ops import _table, testing
from jax_ascend_ops._core import promotion
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import catalog
from jax_ascend_ops._testing.sweeps import inputs
from tests import bounds, support


def exact_derivative(context, name, point, operands, halvings):
    """Each result's derivative along `operands` in turn, by central differences in MPFR."""
    if not operands:
        return references.precise_results(name, context, *point)
    i, *others = operands
    with gmpy2.context(context):
        x = gmpy2.mpfr(point[i])
        scale = abs(x) if name in support.PAIRED else min(abs(x), gmpy2.mpfr(1))
        step = gmpy2.mul_2exp(scale or gmpy2.mpfr(1), -halvings)
        above, below = (
            exact_derivative(context, name, [*point[:i], at, *point[i + 1 :]], others, halvings)
            for at in (x + step, x - step)
        )
        return [(gmpy2.mpfr(a) - b) / (2 * step) for a, b in zip(above, below, strict=True)]


def exact_pairs(name, xs, operands):
    """For each result, that derivative at every point, as (high, low)."""
    # Enough for a difference quotient to resolve a slope at the bottom of the type's range.
    span, operator = 2 * int(jnp.finfo(xs[0].dtype).maxexp), support.OPERATORS[name]
    # A remainder jumps each time that its quotient does, however large that is.
    halvings = 120 + span * (operator.exact and operator.arity > 1)
    context = gmpy2.context(precision=span + (halvings + 10) * len(operands) + 100)
    points = zip(*(x.astype(float).tolist() for x in xs), strict=True)
    found = (exact_derivative(context, name, point, operands, halvings) for point in points)
    for values in zip(*found, strict=True):
        high = np.array(list(map(float, values)))
        low = [float(v - h) if np.isfinite(h) else 0 for v, h in zip(values, high, strict=True)]
        yield high, np.array(low)


def along(fn, operand, result, xs):
    """One result, as a function of one operand."""
    return lambda x: jax.tree.leaves(fn(*xs[:operand], x, *xs[operand + 1 :]))[result]


def derivative(fn):
    return lambda x: jax.vjp(fn, x)[1](jnp.ones_like(x))[0]


def forward_derivative(fn):
    return lambda x: jax.jvp(fn, (x,), (jnp.ones_like(x),))[1]


@functools.partial(jax.jit, static_argnums=0)
def three_derivatives(fn, x):
    first = derivative(fn)
    second = forward_derivative(first)
    return first(x), second(x), derivative(second)(x)


def hard_arguments(name, dtype):
    """Every magnitude, the tails, and both sides of 1, strictly inside the domain."""
    rng, info = np.random.default_rng(0), jnp.finfo(dtype)
    steps = np.ldexp(rng.uniform(1, 2, 100), -rng.integers(1, info.nmant + 1, 100))
    spread = np.ldexp(rng.uniform(1, 1.9, 200), rng.integers(info.minexp, info.maxexp, 200))
    tails = rng.uniform(0, 1, 200) * rng.choice([0.7 * info.maxexp, 1.2 * info.maxexp**0.5], 200)
    x = np.concatenate([1 - steps, 1 + steps, spread, tails, rng.uniform(0, 3, 300)])
    x = (x * rng.choice([-1, 1], x.size)).astype(dtype)[:: 3 if dtype == "float64" else 1]
    low, high = _table.OPERATORS[name].domain
    return x[(x > low) & (x < high) & ~support.at_a_pole(name, x)]


class FirstDerivativeTest(parameterized.TestCase):
    @parameterized.product(name=support.ALL, dtype=["float16", "float32", "float64"])
    def test_within_the_bound(self, name, dtype):
        operator, x = support.OPERATORS[name], hard_arguments(name, dtype)
        # MPFR's own exponent overflows far out, and a step has no slope at its edge.
        facts = catalog.FUNCTION_FACTS[operator.results[0].name]
        x = x[np.abs(x) < 2 * facts.reach] if facts.reach < 1e4 else x
        x = x[x % 1 != 0] if operator.promote is promotion.unchanged else x
        x = x[::4] if operator.poles_repeat and dtype == "float64" else x  # MPFR is slow at these.
        wanted = {
            "float16": ["high_precision"],
            "float32": support.MODES,
            "float64": ["high_precision", "high_performance"],
        }[dtype]
        for result, exact in enumerate(exact_pairs(name, [x], [0])):
            for mode in (mode for mode in operator.modes if mode in wanted):
                with jax.enable_x64(dtype == "float64"):
                    fn = along(support.operator(name, mode), 0, result, [x])
                    slope = np.asarray(jax.jit(derivative(fn))(x))
                error = testing.ulp_error(slope, exact, allow_flush=dtype != "float16")
                error[np.abs(x.astype(float)) > bounds.limit(name, mode)] = 0
                if facts.slope_zero:  # Beside it the unit is that of the slope's largest term.
                    zero, term = facts.slope_zero
                    absolute = np.abs(slope - exact[0]) / np.spacing(x.dtype.type(term))
                    error = np.where(np.abs(x - zero) < 0.3, absolute, error)
                self.assertLessEqual(
                    error.max(), bounds.derivative_bound(mode), (mode, x[error.argmax()])
                )

    @parameterized.product(name=support.PAIRED, dtype=["float32", "float64"])
    def test_within_the_bound_in_each_of_two_operands(self, name, dtype):
        xs, tiny = np.array(inputs.operands(name, 1200, dtype)), np.finfo(dtype).tiny
        inside = (np.isfinite(xs) & (np.abs(xs) >= tiny)).all(0) & (np.abs(xs[1]) < 1e20)
        if support.OPERATORS[name].exact:  # There is no slope at a jump.
            inside[inside] = np.fmod(*xs[:, inside]) != 0
        with np.errstate(over="ignore", invalid="ignore"):
            inside &= ~support.at_a_pole(name, np.array([*xs, xs.sum(0)])).any(0)
        xs = list(xs[:, inside & (xs[0] > support.OPERATORS[name].domain[0])][:, ::2])
        for i in range(2):
            (exact,) = exact_pairs(name, xs, [i])
            for mode in support.GENERAL_MODES[:: 1 if dtype == "float32" else 2]:
                with jax.enable_x64(dtype == "float64"):
                    fn = along(support.operator(name, mode), i, 0, xs)
                    slope = np.asarray(jax.jit(derivative(fn))(xs[i]))
                error = testing.ulp_error(slope, exact, allow_flush=True)
                error[np.isnan(exact[0]) | (exact[0] == 0) & np.isinf(slope)] = (
                    0  # Past MPFR's range.
                )
                if support.OPERATORS[name].poles_repeat:  # Below zero, the slope's terms cancel.
                    coarse = abs(slope - exact[0]) / np.spacing(slope.dtype.type(bounds.FLOOR))
                    below = (xs[i] < 0) | (xs[0] < -xs[1])
                    error = np.where(below, np.fmin(error, coarse), error)
                worst = [x[error.argmax()] for x in xs]
                self.assertLessEqual(error.max(), bounds.derivative_bound(mode), (i, mode, worst))

    @parameterized.parameters(*support.SINGLE_VALUED)
    def test_a_slope_that_dies_away_reaches_zero_in_bfloat16(self, name):
        """This type keeps subnormal slopes, so an exponential that stops falling would show."""
        operator = support.OPERATORS[name]
        x = np.float32([-200, 200])
        x = x[(x > operator.domain[0]) & (x < operator.domain[1]) & ~support.at_a_pole(name, x)]
        if x.size:
            ((exact, _),) = exact_pairs(name, [x], [0])
            slope = jax.jit(derivative(support.operator(name)))(x.astype(jnp.bfloat16))
            np.testing.assert_array_equal(np.float32(slope)[abs(exact) < 1e-50], 0)

    def test_a_small_cotangent_rescues_a_slope_that_overflows(self):
        for fn, x, factor, expected in [
            (ops.square, np.float32(2e38), 0.25, 1e38),
            (ops.square, np.float32(2.0**-10), 2e38, 2e38 / 2**9),
            (ops.square, np.complex64(2e38j), 0.25, 1e38j),
            (ops.square, np.float16(40000), 0.25, 20000),
            (ops.log1mexp, np.float16(2.0**-20), 2.0**-10, 2.0**10),
            (ops.rsqrt, np.float16(2.0**-20), 2.0**-16, -(2.0**13)),
            (ops.tan, np.float16(1.5703125), 2.0**-10, 2.0**-10 / np.cos(1.5703125) ** 2),
        ]:
            factor = x.dtype.type(factor)
            for got in (*jax.vjp(fn, x)[1](factor), jax.jvp(fn, (x,), (factor,))[1]):
                np.testing.assert_allclose(got, expected, rtol=4 * float(jnp.finfo(x.dtype).eps))

    def test_known_values(self):
        self.assertEqual(jax.grad(ops.tanh)(20.0), np.float32(1.6993417e-17))
        for fn, x, slope in [
            (ops.asin, 1.0, np.inf),
            (ops.acos, -1.0, -np.inf),
            (ops.acosh, 1.0, np.inf),
            (ops.atanh, -1.0, np.inf),
            (ops.atanh, 3.0, -0.125),
            (ops.acosh, 0.5, np.nan),
            (ops.atan, np.inf, 0),
            (ops.asinh, -np.inf, 0),
            (ops.tanh, np.inf, 0),
            (ops.trunc, 2.5, 0),
            (ops.trunc, np.inf, 0),
            (ops.sigmoid, 20.0, np.float32(2.0611537e-9)),
            (jax.grad(ops.softplus), 25.0, np.float32(1.3887944e-11)),
            (ops.expm1, -30.0, np.float32(9.3576230e-14)),
            (ops.softplus, np.inf, 1),
            (ops.silu, np.inf, 1),
            (ops.silu, -np.inf, 0),
            (ops.log, -2.0, -0.5),
            (ops.log, 0.0, np.inf),
            (lambda x: ops.pow(x, 2.0), 0.0, 0),
            (lambda e: ops.pow(0.0, e), 2.0, 0),
            (lambda x: ops.pow(x, 0.0), 0.0, 0),
            (lambda x: ops.pow(x, 3), -2.0, 12),
            (jax.grad(lambda x: ops.pow(x, 2.0)), 0.0, 2),
            (lambda y: ops.atan2(y, 2.0**-100), 2.0**-100, 2.0**99),
            (lambda x: ops.atan2(2.0**100, x), 2.0**100, -(2.0**-101)),
        ]:
            np.testing.assert_array_equal(jax.grad(fn)(x), slope, f"{fn} at {x}")

    @parameterized.parameters(*support.ALL)
    def test_reverse_mode_saves_one_array_for_each_result(self, name):
        results, pullback = jax.eval_shape(
            lambda x: jax.vjp(support.operator(name), x), support.shaped(64)
        )
        saved = [leaf for leaf in jax.tree.leaves(pullback) if leaf.shape == (64,)]
        self.assertLessEqual(len(saved), len(jax.tree.leaves(results)))

    def test_integers_have_no_derivative(self):
        gradient = jax.grad(lambda n: ops.square(n).astype(float) * ops.cos(n), allow_int=True)(3)
        self.assertEqual(gradient.dtype, jax.dtypes.float0)


class HigherDerivativeTest(parameterized.TestCase):
    @parameterized.parameters(*support.OPERATORS)
    def test_to_third_order_in_each_operand_forward_and_reverse(self, name):
        operator, x = support.OPERATORS[name], support.in_domain(name, 8)
        xs = [np.roll(x, i) for i in range(operator.arity)]
        for i, result in np.ndindex(operator.arity, len(operator.results)):
            fn = along(support.operator(name), i, result, xs)
            for order, got in enumerate(three_derivatives(fn, xs[i]), 1):
                exact, _ = list(exact_pairs(name, xs, [i] * order))[result]
                np.testing.assert_allclose(got, exact, rtol=3e-6, atol=1e-6 * (order > 1))

    @parameterized.parameters(*support.SINGLE_VALUED)
    def test_the_second_in_the_tails(self, name):
        """It keeps its relative accuracy, and if it dies away it is zero at infinity."""
        low, high = support.OPERATORS[name].domain
        x = np.float32([-99.7, -99.7, -60.3, -25.1, -8.7, 8.7, 25.1, 60.3, 99.7, 99.7])
        at = np.where((low < x) & (x < high), x, support.in_domain(name, 1))
        ((exact, _),) = exact_pairs(name, [at], [0, 0])
        for end in (0, -1)[support.OPERATORS[name].poles_repeat :]:
            if at[end] == x[end] and abs(exact[end]) < 2e-4:
                at[end], exact[end] = x[end] * np.inf, 0
        got = jax.jit(derivative(derivative(support.operator(name))))(at)
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(got, exact.astype(np.float32), rtol=2e-6, atol=1e-35)

    @parameterized.parameters(*support.SINGLE_VALUED)
    def test_the_second_in_a_narrow_type(self, name):
        """Its intermediates would overflow a type whose largest number is 448."""
        low, high = support.OPERATORS[name].domain
        x = np.array([-22, -6, -0.75, 0.625, 1.5, 6, 22])
        x = x[(low < x) & (x < high) & ~support.at_a_pole(name, x)].astype(jnp.float8_e4m3fn)
        ((exact, _),) = exact_pairs(name, [x.astype(np.float32)], [0, 0])
        got = jax.jit(forward_derivative(forward_derivative(support.operator(name))))(x)
        held = abs(exact) < 400
        np.testing.assert_allclose(np.float64(got)[held], exact[held], rtol=0.25, atol=2**-8)

    @parameterized.parameters(("bfloat16", 300.0), ("float32", 2.0**25), ("float32", 2**24 + 1))
    def test_an_exponent_less_one_keeps_its_parity(self, dtype, e):
        exponent = e if isinstance(e, int) else jnp.asarray(e, dtype)
        got = jax.grad(jax.grad(lambda x: ops.pow(x, exponent)))(jnp.asarray(-1, dtype))
        np.testing.assert_allclose(float(got), e * (e - 1) * (-1) ** int(e), rtol=2**-7)

    def test_sincos(self):
        x = support.in_domain("sincos")

        def mixed(x):
            sine, cosine = ops.sincos(x)
            return sine + 2 * cosine

        third = derivative(forward_derivative(derivative(mixed)))(x)
        np.testing.assert_allclose(third, 2 * np.sin(x) - np.cos(x), atol=5e-7)

    @parameterized.parameters(None, "Ascend310P1")
    def test_inside_scan_where_jax_drops_custom_rules(self, soc):
        def twice(x):
            return lax.scan(lambda y, _: (ops.sin(y, soc=soc), None), x, length=2)[0]

        x = support.in_domain("sin", 9000)
        s, c = np.sin(x.astype(float)), np.cos(x.astype(float))
        expected = -np.sin(s) * c * c - np.cos(s) * s
        np.testing.assert_allclose(derivative(derivative(twice))(x), expected, atol=1e-6)


if __name__ == "__main__":
    absltest.main()
