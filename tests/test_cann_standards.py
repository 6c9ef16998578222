"""CANN's mixed tolerance, and the choice of standard, on values worked out by hand."""

import math

import numpy as np
from absl.testing import parameterized

from jax_ascend_ops import testing


def mixed(actual, golden):
    return testing.cann_check(actual, golden, standard="mixed")


class MixedToleranceTest(parameterized.TestCase):
    @parameterized.parameters(
        ("float32", 2**-10, 2**-16),
        ("float16", 2**-9, 2**-9),
        ("bfloat16", 2**-6, 2**-6),
        ("float8_e4m3fn", 2**-2, 2**-4),
        ("float8_e5m2", 2**-1, 2**-3),
    )
    def test_the_edge_of_the_tolerance(self, dtype, rtol, atol):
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
        ("bfloat16", 0, 1),
        ("float8_e4m3fn", 0, 1),
        ("float8_e5m2", 0, 0.1),
    )
    def test_no_element_may_pass_the_limit(self, dtype, value, limit):
        def outcome(error):
            golden = np.full(1000, value, float)
            golden[0] += error
            result = mixed(np.full(1000, value, dtype), golden)
            return result.passed, result.over_limit

        self.assertEqual(outcome(limit), (True, 0))
        # In 8 bits, 32 ULP of a golden value is always more than the value itself.
        self.assertEqual(outcome(1.01 * limit), (True, 0) if "float8" in dtype else (False, 1))

    @parameterized.parameters(("float8_e4m3fn", 1, 1.125), ("float8_e5m2", 0.09375, 0.109375))
    def test_the_limit_of_8_bit_floats(self, dtype, under, over):
        self.assertEqual(mixed(np.array([under, over], dtype), [0, 0]).over_limit, 1)

    def test_special_values_must_match(self):
        special = np.float16([math.nan, math.inf, -math.inf])
        self.assertTrue(mixed(special, [math.nan, 1e6, -math.inf]).passed)
        for actual, golden in ((special, [1, -math.inf, math.nan]), (np.ones(3, "f2"), special)):
            result = mixed(actual, golden)
            self.assertEqual((result.matched, result.over_limit), (0, 3))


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
