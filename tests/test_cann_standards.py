"""CANN's mixed tolerance, and the choice of standard, on values worked out by hand."""

import math

import numpy as np
from absl.testing import parameterized

from jax_ascend_ops import testing
from jax_ascend_ops._testing.ascend_checker import cann


def mixed(actual, golden):
    return testing.cann_check(actual, golden, standard="mixed")


class MixedToleranceTest(parameterized.TestCase):
    @parameterized.parameters(
        ("float32", 2**-13),
        ("float16", 2**-10),
        ("bfloat16", 2**-7),
        ("float8_e4m3fn", 2**-3),
        ("float8_e5m2", 2**-2),
    )
    def test_the_edge_of_the_tolerance(self, dtype, tolerance):
        atol = rtol = tolerance
        edge = (2 - atol) / (1 + rtol)  # Solves 2 - golden = atol + rtol · golden.
        self.assertEqual(mixed(np.full(2, 2, dtype), [edge + 1e-9, edge - 1e-9]).matched, 0.5)
        self.assertEqual(mixed(np.array([atol, 2 * atol], dtype), [0, 0]).matched, 0.5)

    @parameterized.parameters((3, True), (4, False))
    def test_one_element_in_a_hundred_may_miss(self, misses, passed):
        golden = np.where(np.arange(300) < misses, 1.005, 1)
        result = mixed(np.ones(300, "float32"), golden)
        self.assertEqual((result.passed, result.matched), (passed, (300 - misses) / 300))
        self.assertAlmostEqual(result.max_abs_error, 0.005)

    @parameterized.parameters(
        ("float32", 0, 0.01),
        ("float32", 2**20, 4),  # 32 ULP is the larger.
        ("float16", 0, 0.1),
        ("float16", 1024, 32),
        ("bfloat16", 0, 0.1),
        ("bfloat16", 256, 64),
    )
    def test_the_largest_error_must_be_within_the_limit(self, dtype, value, limit):
        def outcome(error):
            golden = np.full(1000, value, float)
            golden[0] += error
            result = mixed(np.full(1000, value, dtype), golden)
            return result.passed, result.over_limit, result.limit

        self.assertEqual(outcome(limit), (True, 0, limit))
        self.assertEqual(outcome(1.01 * limit), (False, 1, limit))

    @parameterized.parameters(("float8_e4m3fn", 1.125), ("float8_e5m2", 1.25))
    def test_the_limit_of_8_bit_floats(self, dtype, over):
        self.assertEqual(mixed(np.array([1, over], dtype), [0, 0]).over_limit, 1)

    @parameterized.parameters((2, True, 4, 0), (0.25, False, 0.01, 2))
    def test_only_the_largest_error_sets_the_limit(self, error, passed, limit, over):
        actual, golden = np.zeros(1000, "float32"), np.zeros(1000)
        actual[:2], golden[1] = (0.5, 2**20 + error), 2**20
        result = mixed(actual, golden)
        self.assertEqual((result.passed, result.limit, result.over_limit), (passed, limit, over))

    def test_the_unit_is_that_of_the_rounded_golden_value(self):
        self.assertEqual(mixed(np.float16([1000]), [1023.9]).limit, 32)
        self.assertEqual(mixed(np.float16([1000]), [1023.7]).limit, 16)

    @parameterized.parameters(("float16", 1024), ("float8_e4m3fn", 1024))
    def test_a_golden_value_that_overflows_has_the_last_unit(self, dtype, limit):
        self.assertEqual(mixed(np.ones(1, dtype), [1e6]).limit, limit)

    def test_pieces_give_the_result_of_the_whole(self):
        rng = np.random.default_rng(0)
        golden = np.exp2(rng.integers(0, 14, 600)) * 1.5
        actual = (golden + np.exp2(rng.integers(-6, 7, 600))).astype("float16")
        error = np.abs(actual - golden)
        for shift in range(0, 600, 50):
            a, g, e = (np.roll(each, shift) for each in (actual, golden, error))
            totals = cann.Totals(a.dtype)
            for start in range(0, 600, 70):
                totals.add(a[start : start + 70], g[start : start + 70])
            limit = max(0.1, 32 * float(np.spacing(np.float16(g[e.argmax()]))))
            result = totals.result()
            self.assertEqual((result.limit, result.over_limit), (limit, np.sum(e > limit)))

    @parameterized.product(wrong=[math.nan, math.inf], count=[3, 4])
    def test_a_wrong_nan_or_infinity_counts_only_as_a_miss(self, wrong, count):
        spoilt, ones = np.where(np.arange(300) < count, wrong, 1), np.ones(300)
        for actual, golden in (spoilt, ones), (ones, spoilt):
            result = mixed(actual.astype("float32"), golden)
            self.assertEqual((result.passed, result.nonfinite), (count == 3, count))
            self.assertEqual((result.max_abs_error, result.over_limit), (0, 0))
            self.assertFalse(result.passes("mere-mare"))

    def test_a_nan_does_not_hide_a_large_error(self):
        result = mixed(np.float32([math.nan, 2, *[1] * 998]), np.ones(1000))
        self.assertEqual((result.passed, result.max_abs_error, result.over_limit), (False, 1, 1))

    def test_special_values_must_match(self):
        special = np.float16([math.nan, math.inf, -math.inf])
        self.assertTrue(mixed(special, [math.nan, 1e6, -math.inf]).passed)
        for actual, golden in ((special, [1, -math.inf, math.nan]), (np.ones(3, "f2"), special)):
            result = mixed(actual, golden)
            self.assertEqual((result.matched, result.nonfinite), (0, 3))


class StandardTest(parameterized.TestCase):
    def test_the_keyword_chooses_and_both_are_reported(self):
        arrays = np.float32([1, 1e-6]), [1, 0]
        self.assertFalse(testing.cann_check(*arrays).passed)
        self.assertTrue(testing.cann_check(*arrays).passes("mixed"))
        self.assertTrue(mixed(*arrays).passed)
        self.assertAlmostEqual(mixed(*arrays).mare, 10, places=5)

    @parameterized.parameters(("float8_e4m3fn", 2**-3), ("float8_e5m2", 2**-2))
    def test_mere_covers_8_bit_floats(self, dtype, threshold):
        for factor, passed in ((0.99, True), (1.01, False)):
            result = testing.cann_check(np.ones(1, dtype), [1 / (1 + factor * threshold)])
            self.assertEqual(result.passed, passed)

    def test_a_result_can_be_made_of_its_first_three_fields(self):
        self.assertTrue(testing.CannResult(0.1, 1.0, 0.2).passed)

    def test_an_unknown_standard_is_refused(self):
        with self.assertRaisesRegex(ValueError, "choose from mere-mare, mixed"):
            testing.cann_check(np.ones(1, "f4"), [1], standard="new")
