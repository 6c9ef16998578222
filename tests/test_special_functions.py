"""Poles, domains and cancellation: what the functions of statistics add to the usual checks."""

import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from jax.scipy import special

import jax_ascend_ops as ops
from jax_ascend_ops import testing
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.ascend_checker import chosen_cases
from jax_ascend_ops._testing.references import judge, ulp
from jax_ascend_ops._testing.sweeps import inputs
from tests import bounds, support

WITH_POLES = [name for name, operator in support.OPERATORS.items() if operator.poles]


def neighbours(x, dtype, count):
    words = np.array(x, dtype).reshape(-1, 1).view(f"i{np.dtype(dtype).itemsize}")
    return (words + np.arange(-count, count + 1, dtype=words.dtype)).ravel().view(dtype)


class DefinitionTest(parameterized.TestCase):
    @parameterized.parameters(*support.SINGLE_VALUED)
    def test_the_reference_has_just_the_declared_poles_and_domain(self, name):
        x = ulp.widen(inputs.every_value("float16"))
        x = x[abs(x) < 20]  # Nothing overflows float64 there.
        y = references.screened(*references.resolve(name), x)
        low, high = support.OPERATORS[name].domain
        undefined = (x < low) | (x > high) | support.at_a_pole(name, x)
        np.testing.assert_array_equal(x[~np.isfinite(y)], x[undefined])

    @parameterized.parameters(*WITH_POLES)
    def test_generated_cases_hold_each_pole_and_its_neighbours(self, name):
        operator = support.OPERATORS[name]
        x = chosen_cases.cases(operator, np.dtype(np.float32), 1200)[0]
        for pole in np.float32(operator.poles_down_to(-12)):
            self.assertContainsSubset([pole, *np.nextafter(pole, np.float32([-99, 99]))], x)


class CancellationTest(parameterized.TestCase):
    @parameterized.product(dtype=["float32", "float64"], name=["lgamma", "digamma"])
    def test_beside_the_zeros(self, name, dtype):
        function = {"lgamma": lambda x: mpmath.loggamma(x).real, "digamma": mpmath.digamma}[name]
        starts = {"lgamma": [1.01, 2.01, -2.45, -2.75, -3.14], "digamma": [1.5, -0.5, -1.6, -2.6]}
        zeros = [float(mpmath.findroot(function, (x, x + 0.001))) for x in starts[name]]
        x = neighbours(zeros, dtype, 100)
        for mode in ("high_precision", "portable"):
            support.assert_within_bound(support.operator(name, mode), name, mode, x)

    @parameterized.parameters((-2.4570248, 0.25), (1.0000001, 2.0**12))
    def test_the_floor_holds_only_below_zero_on_the_host_and_in_a_sweep(self, at, expected):
        def spoiled(x):
            return ops.lgamma(x) + np.float32(bounds.FLOOR * 2.0**-25)

        x = np.float32([at])
        (error,) = judge.errors(
            np.asarray(spoiled(x)), judge.exact_values(*references.resolve("lgamma"), x), False
        )
        swept = testing.sweep(spoiled, "lgamma", low=x[0], high=x[0], stride=2**20).max_ulp
        np.testing.assert_allclose([error, swept], expected, rtol=0.1)

    def test_the_reference_for_two_operands_agrees_with_mpmath(self):
        def betaln(a, b):
            a, b = sorted((a, b))
            a += mpmath.ldexp(1, -300)  # Where two poles cancel, the value is a limit.
            return (mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)).real

        functions = {
            "betaln": betaln,
            "logaddexp": lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b)),
        }
        for name, function in functions.items():
            xs = ulp.widen(inputs.operands(name, 1600, "float32"))[:, 400::6]
            (reference,) = references.resolve(name)
            precise = references.precise_values(reference, *xs).high
            screened = references.screened(reference, *xs)
            np.testing.assert_allclose(screened, precise, rtol=reference.screen_error / 4)
            kept = np.isfinite(precise) & (abs(precise) > 1e-40)
            with mpmath.workprec(500):
                wanted = [float(function(*map(mpmath.mpf, x))) for x in xs.T[kept].tolist()]
            np.testing.assert_allclose(precise[kept], wanted, rtol=2.0**-52)


@parameterized.parameters(name for name, op in support.OPERATORS.items() if op.above_zero)
class AboveZeroTest(parameterized.TestCase):
    """In float64, an array of positive numbers takes a branch of its own."""

    def setUp(self):
        super().setUp()
        self.enter_context(jax.enable_x64(True))

    def test_it_keeps_the_bound(self, name):
        x = abs(np.concatenate([inputs.sample(name, 1500), inputs.edge_cases(name)]))
        x = x[x >= np.finfo(x.dtype).tiny]
        support.assert_within_bound(support.operator(name), name, "high_precision", x)

    def test_one_other_element_is_right_and_changes_no_neighbour(self, name):
        fn, x = support.operator(name), abs(inputs.sample(name, 6007 * 31)).reshape(-1, 31)
        x = np.maximum(x, np.finfo(x.dtype).tiny)
        before = np.asarray(fn(x))
        for other in -2.5, 0.0, -0.0, 1e-310, np.nan, -np.inf:
            x[40, 30] = other
            after = np.array(fn(x))
            expected = references.precise_values(*references.resolve(name), x[40, 30:]).high
            np.testing.assert_allclose(after[40, 30:], expected, rtol=1e-13)
            after[40, 30] = before[40, 30]
            np.testing.assert_array_equal(after, before)

    def test_a_sharded_array_needs_no_collective(self, name):
        sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("rows",)), jax.P("rows"))
        x = jax.ShapeDtypeStruct((4096,), np.float64, sharding=sharding)
        self.assertNotIn("all-", support.compile_program(support.operator(name), x).as_text())


class KnownValueTest(parameterized.TestCase):
    @parameterized.product(
        dtype=["bfloat16", "float32", "float64"], mode=["high_precision", "portable"]
    )
    def test_exact_points(self, dtype, mode):
        factorials = [float(math.factorial(n)) for n in range(13 if dtype == "float32" else 23)]
        inf, nan = np.inf, np.nan
        for name, x, expected in [
            ("gamma", range(1, len(factorials) + 1), factorials),
            ("gamma", [0.0, -0.0, -1, -inf, inf], [inf, -inf, nan, nan, inf]),
            ("lgamma", [1, 2, 0, -3, -inf], [0, 0, inf, inf, inf]),
            ("digamma", [0.0, -0.0, -1, -inf, inf], [-inf, inf, nan, nan, inf]),
            ("trigamma", [0.0, -0.0, -1, -inf, inf], [inf, inf, inf, nan, 0]),
        ]:
            with jax.enable_x64(dtype == "float64"):
                got = support.operator(name, mode)(np.resize(np.array(x, dtype), 23))
            np.testing.assert_array_equal(
                ulp.widen(got)[: len(x)], ulp.widen(np.array(expected, dtype)), name
            )

    def test_betaln(self):
        a = np.float32([1, 0, 0, 2.5, np.inf, 3, 1])
        b = np.float32([1, 2, 0, -3.5, 2, 1e30, 2.0**100])
        huge = math.log(2) - 3 * math.log(float(b[5]))
        expected = [0, np.inf, np.inf, -np.inf, -np.inf, huge, -100 * math.log(2)]
        np.testing.assert_array_equal(ops.betaln(a, b), np.float32(expected))

    @parameterized.product(dtype=["float32", "float64"], mode=["high_precision", "portable"])
    def test_betaln_where_two_poles_cancel(self, dtype, mode):
        """For a whole b, B(a, b) is (b - 1)! / a(a + 1)...(a + b - 1)."""
        pairs = [(-3, 2), (-3, 3), (-1, 1), (-200, 7), (-(2**100), 3)]
        factors = [range(a, a + b) for a, b in pairs]
        values = [math.lgamma(len(each)) - math.log(abs(math.prod(each))) for each in factors]
        slopes = [-sum(1 / factor for factor in each) for each in factors]
        a, b = np.array(pairs, dtype).T
        fn, tolerance = support.operator("betaln", mode), 4 * np.finfo(dtype).eps
        with jax.enable_x64(dtype == "float64"):
            for got in fn(a, b), fn(b, a):
                np.testing.assert_allclose(got, values, rtol=tolerance)
            np.testing.assert_allclose(jax.vmap(jax.grad(fn))(a, b), slopes, rtol=tolerance)
            for near in a, a + a.dtype.type(2.0**-16):
                bends = [
                    sum((x + i) ** -2.0 for i in range(int(n)))
                    for x, n in zip(near.tolist(), b, strict=True)
                ]
                got = jax.vmap(jax.grad(jax.grad(fn)))(near, b)
                np.testing.assert_allclose(got, bends, rtol=50 * tolerance, atol=1e-40)
            np.testing.assert_allclose(fn(a, -a), -np.log(-a), rtol=tolerance)
            np.testing.assert_array_equal(fn(a, -b), np.inf)

    def test_slopes(self):
        with mpmath.workprec(100):
            for fn, x, expected in [
                (ops.digamma, -8.5, mpmath.psi(1, -8.5)),
                (ops.substitute(special.digamma), -8.5, mpmath.psi(1, -8.5)),
                (jax.grad(ops.trigamma), -8.25, mpmath.psi(3, -8.25)),
                (lambda a: ops.betaln(a, 2.0**-30), 1.0, -mpmath.zeta(2) * 2.0**-30),
                (lambda a: ops.logaddexp(a, -np.inf), -np.inf, 0.5),
                (ops.log_ndtr, -1e30, 1e30),
                (jax.grad(ops.log_ndtr), -1e4, -1),
                (ops.log1mexp, -200.0, -1),
                (lambda a: ops.betaln(a, -3.0), 1e-30, 0),
                (lambda x: ops.pow(x, 2.0**-126, mode="portable"), 0.09375, 2.0**-126 / 0.09375),
                (lambda x: ops.pow(x, np.float32(2.0**-140)), 2.0**-100, 2.0**-40),
            ]:
                np.testing.assert_allclose(jax.grad(fn)(x), float(expected), rtol=1e-6)

    @parameterized.parameters("high_precision", "portable")
    def test_the_slope_of_betaln_where_terms_cancel_or_underflow(self, mode):
        def exact(a, b):
            with mpmath.workprec(1300):
                return float(mpmath.digamma(a) - mpmath.digamma(mpmath.mpf(a) + b))

        for dtype, pairs in {
            "float32": [
                (-3 + 2.0**-22, 3),
                (1.881962e-38, -1.21613e-38),
                (2.112996e-37, 9.357568e24),
                (-3.4426654e-26, 3.1921154e-36),
                (1e-10, 1e-42),
            ],
            "float64": [
                (-3 + 2.0**-51, 3),
                (3.481330718232155e-10, -3.9999999999999987),
                (6.677003338256789e-08, -1.0000000000000047),
                (5.494271196200093e-306, 1.939751240064554),
                (1e-100, 1e-320),
            ],
        }.items():
            a, b = np.array(pairs, dtype).T
            with jax.enable_x64(dtype == "float64"):
                slopes = jax.vmap(jax.grad(support.operator("betaln", mode)))(a, b)
            wanted = np.array(list(map(exact, a.tolist(), b.tolist())), dtype)
            np.testing.assert_array_max_ulp(np.asarray(slopes), wanted, 1)

    def test_a_wrapped_normal_sample_stays_close_to_jaxs(self):
        def draw(key):
            return jax.random.normal(key, (4096,), jnp.float32)

        key = jax.random.key(0)
        self.assertIn("erfinv", str(ops.substitutions(ops.substitute(draw), key)))
        np.testing.assert_allclose(ops.substitute(draw)(key), draw(key), rtol=2e-5)


class SteepSlopeTest(absltest.TestCase):
    def test_a_small_cotangent_brings_back_a_slope_of_gamma_that_overflows_float16(self):
        x = np.float16([2.0**-10, 9])
        (got,) = jax.vjp(ops.gamma, x)[1](np.full_like(x, 2.0**-10))
        np.testing.assert_allclose(got, [-1024, 84.288], 1e-3)


if __name__ == "__main__":
    absltest.main()
