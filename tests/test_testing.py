"""ulp_error, assert_ulp and cann_check, on values worked out by hand or in exact arithmetic."""

import math
import subprocess
import sys
from fractions import Fraction

import gmpy2
import hypothesis
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import strategies

from jax_ascend_ops import testing

MAX32 = float(np.finfo(np.float32).max)


def returning(*values):
    return lambda x: np.array(values, x.dtype)


class UlpErrorTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("exact", "float32", 1.5, 1.5, 0),
        ("above_an_edge", "float32", 1.0, 1 + 2.0**-25, 0.25),
        ("below_an_edge", "float32", 1.0, 1 - 2.0**-25, 0.5),
        ("across_an_edge", "float32", 1 + 2.0**-23, 1 - 2.0**-24, 3),
        ("wrong_sign", "float16", -1.0, 1.0, 2048),
        ("subnormal", "float32", 2.0**-149, 3.5 * 2.0**-149, 2.5),
        ("exact_zero", "float16", 2.0**-23, 0.0, 2),
        ("bfloat16", "bfloat16", 1.0, 1 + 2.0**-9, 0.25),
        ("float8", "float8_e4m3fn", 448.0, 440.0, 0.25),
        ("float8_overflows_to_nan", "float8_e4m3fn", math.nan, 500.0, 0),
        ("just_short_of_overflow", "float16", 65504.0, 65519.0, 15 / 32),
        ("early_overflow", "float16", math.inf, 65519.0, math.inf),
        ("overflow", "float16", math.inf, 65520.0, 0),
        ("late_overflow", "float32", MAX32, 2.0**128, 1),
        ("overflow_of_wrong_sign", "float32", -math.inf, 1e300, math.inf),
        ("missing_infinity", "float32", MAX32, math.inf, math.inf),
        ("right_nan", "float32", math.nan, math.nan, 0),
        ("wrong_nan", "float32", math.nan, 1.0, math.inf),
        ("missing_nan", "float32", 1.0, math.nan, math.inf),
        ("pair", "float64", 1.0, (1.0, 2.0**-54), 0.25),
        ("pair_below_an_edge", "float64", 1.0, (1.0, -(2.0**-55)), 0.25),
        ("pair_in_any_order", "float64", 3.0, (2.0**-53, 3.0), 0.25),
        ("pair_at_infinity", "float64", math.inf, (math.inf, math.nan), 0),
        ("float64_subnormal", "float64", 5e-324, 1.5e-323, 2),
    )
    def test_known_errors(self, dtype, actual, exact, expected):
        self.assertEqual(testing.ulp_error(np.array(actual, dtype), exact), expected)

    @hypothesis.settings(derandomize=True, deadline=None, database=None)
    @hypothesis.given(
        strategies.floats(width=32, allow_nan=False, allow_infinity=False),
        strategies.floats(-MAX32, MAX32),
    )
    def test_agrees_with_rational_arithmetic(self, actual, exact):
        binade = max([-126] + [e for e in range(-126, 128) if 2.0**e <= abs(exact)])
        expected = abs(Fraction(actual) - Fraction(exact)) / Fraction(2) ** (binade - 23)
        error = testing.ulp_error(np.float32(actual), exact)
        np.testing.assert_allclose(error, float(expected), rtol=1e-15, atol=1e-300)

    def test_flush_is_allowed_only_on_request_and_below_the_normal_range(self):
        zeros, exact = jnp.zeros(2, jnp.float32), [2.0**-127, 2.0**-126]
        self.assertEqual(testing.ulp_error(zeros, exact).tolist(), [2**22, 2**23])
        self.assertEqual(testing.ulp_error(zeros, exact, allow_flush=True).tolist(), [0, 2**23])

    def test_refuses_bad_arguments(self):
        with self.assertRaisesRegex(TypeError, "floating-point.*int32"):
            testing.ulp_error(np.int32(1), 1.0)
        with self.assertRaisesRegex(ValueError, r"\(3,\).*\(2,\)"):
            testing.ulp_error(np.ones(2), np.ones(3))
        with self.assertRaisesRegex(ValueError, r"\(high, low\)"):
            testing.ulp_error(np.ones(3), (1.0, 1.0, 1.0))


class AssertUlpTest(parameterized.TestCase):
    def test_failure_shows_the_worst_input_first(self):
        with self.assertRaises(AssertionError) as caught:
            testing.assert_ulp(returning(4.5, 1, 11), "square", np.float16([2, 1, 3]), max_ulp=1)
        self.assertEqual(
            str(caught.exception).splitlines()[:2],
            [
                "2 of 3 float16 results are over 1 ULP from square:",
                "  [2] x = 0x1.8p+1 (3.0): got 0x1.6p+3 (11.0), wanted 0x1.2p+3 (9.0), 256 ULP",
            ],
        )

    @parameterized.named_parameters(
        ("double_rounding", "cosh", "float16", 0.03125, 1.0009765625, 1.0),
        ("tie_to_even", "square", "float32", 4097, 16785408, 16785410),
        ("sign_of_zero", "sin", "float32", -0.0, -0.0, 0.0),
        ("sinpi_at_an_integer", "sinpi", "float64", -3.0, -0.0, 0.0),
        ("cospi_at_a_half", "cospi", "float32", 1.5, 0.0, -0.0),
        ("subnormal", "sin", "bfloat16", 2.0**-130, 2.0**-130, 0.0),
        ("overflow", "cosh", "float32", 90.0, math.inf, MAX32),
        ("domain", "acosh", "float64", 0.5, math.nan, 0.0),
        (
            "near_a_zero",
            "cos",
            "float64",
            6381956970095103 * 2.0**797,
            -4.687165924254628e-19,
            -4.687165924254629e-19,
        ),
    )
    def test_half_an_ulp_means_correctly_rounded(self, name, dtype, x, right, wrong):
        x = np.array([x], dtype)
        testing.assert_ulp(returning(right), name, x, max_ulp=0.5)
        with self.assertRaises(AssertionError):
            testing.assert_ulp(returning(wrong), name, x, max_ulp=0.5)

    @parameterized.product(dtype=["float32", "float64"], case=[("tanh", 500), ("cos", 1e-30)])
    def test_a_value_just_under_one_has_the_smaller_unit(self, dtype, case):
        above_one = returning(1 + np.finfo(dtype).eps)
        with self.assertRaisesRegex(AssertionError, ", 2 ULP"):
            testing.assert_ulp(above_one, case[0], np.array([case[1]], dtype), max_ulp=1.5)

    def test_float64_keeps_fractions_of_a_unit_among_subnormals(self):
        with self.assertRaisesRegex(AssertionError, "0.858407 ULP"):  # 4 - π
            testing.assert_ulp(returning(4 * 5e-324), "sinpi", [5e-324], max_ulp=0.5)

    def test_sincos_judges_both_results(self):
        x = np.float32([0.5, 2])
        testing.assert_ulp(lambda x: (jnp.sin(x), jnp.cos(x)), "sincos", x, max_ulp=2)
        with self.assertRaisesRegex(AssertionError, "from cos"):
            testing.assert_ulp(lambda x: (jnp.sin(x), jnp.sin(x)), "sincos", x, max_ulp=2)

    @parameterized.parameters((np.exp, gmpy2.exp), (jnp.exp, mpmath.exp))
    def test_own_reference(self, screen, precise):
        reference = testing.Reference(screen, precise)
        testing.assert_ulp(jnp.exp, reference, np.float32([[-1, 0], [1, 2]]), max_ulp=2)
        with self.assertRaisesRegex(AssertionError, "0.325531 ULP"):  # e - float64(e)
            testing.assert_ulp(returning(math.e), reference, [1.0], max_ulp=0.3)

    @parameterized.parameters(
        (jnp.cos, "cosine", [1.0], 1, ValueError, "choose from acos, .*cos"),
        (jnp.cos, np.cos, [1.0], 1, TypeError, "Reference"),
        (jnp.cos, "cos", [1], 1, TypeError, "floating-point"),
        (jnp.cos, "cos", [], 1, ValueError, "empty"),
        (jnp.cos, "cos", [1.0], math.nan, ValueError, "max_ulp"),
        (jnp.cos, "sincos", [1.0], 1, TypeError, "1 results, not 2"),
        (jnp.sum, "cos", [1.0], 1, TypeError, "shape"),
        (jnp.float16, "cos", [1.0], 1, TypeError, "not float16"),
    )
    def test_refuses_bad_arguments(self, fn, reference, x, max_ulp, error, message):
        with self.assertRaisesRegex(error, message):
            testing.assert_ulp(fn, reference, x, max_ulp=max_ulp)

    def test_without_the_extra_it_imports_and_says_what_to_install(self):
        script = (
            "import sys; sys.modules.update(gmpy2=None, mpmath=None, tqdm=None, matplotlib=None)\n"
            "from jax_ascend_ops import testing\n"
            "testing.assert_ulp(abs, 'cos', [1.0], max_ulp=1)"
        )
        run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        self.assertRegex(run.stderr.splitlines()[-1], r"gmpy2.*jax-ascend-ops\[tools\]")


class CannCheckTest(parameterized.TestCase):
    def test_mean_and_maximum(self):
        result = testing.cann_check(np.float32([1, 3, 2.0**-20]), [1, 2, 0])
        errors = [0, 1 / (2 + 1e-7), 2.0**-20 / 1e-7]
        np.testing.assert_allclose([result.mere, result.mare], [sum(errors) / 3, errors[2]])

    @parameterized.parameters(("float16", 2**-10), ("bfloat16", 2**-7), ("float32", 2**-13))
    def test_both_limits(self, dtype, threshold):
        def passes(errors):
            return testing.cann_check(np.ones(100, dtype), 1 / (1 + threshold * errors)).passed

        self.assertTrue(passes(np.full(100, 0.99)))
        self.assertFalse(passes(np.full(100, 1.01)))
        self.assertTrue(passes(np.eye(100)[0] * 9.9))
        self.assertFalse(passes(np.eye(100)[0] * 10.1))

    def test_special_values_must_match(self):
        special = np.float16([math.nan, math.inf, math.inf])
        self.assertTrue(testing.cann_check(special, [math.nan, math.inf, 1e6]).passed)
        self.assertEqual(testing.cann_check(special, [1, math.inf, 1e6]).mare, math.inf)

    def test_refuses_bad_arguments(self):
        with self.assertRaisesRegex(TypeError, "float16, bfloat16, float32"):
            testing.cann_check(np.ones(2), np.ones(2))
        with self.assertRaisesRegex(ValueError, "shape"):
            testing.cann_check(np.ones(2, "float32"), np.ones(1))
        with self.assertRaisesRegex(ValueError, "empty"):
            testing.cann_check(np.ones(0, "float32"), np.ones(0))


if __name__ == "__main__":
    absltest.main()
