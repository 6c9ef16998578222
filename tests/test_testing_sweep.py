"""sweep, on functions whose errors are known because the test put them there."""

import math
from unittest import mock

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from jax_ascend_ops import testing
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import judge, ulp
from jax_ascend_ops._testing.sweeps import float32_errors, float32_sweep, float32_targets
from jax_ascend_ops._testing.sweeps.contract import Allowances, Candidate

STRIDE = 1 << 20


def rounded(function):
    """A NumPy function in float64, rounded once."""

    def fn(x):
        with np.errstate(all="ignore"):
            return function(ulp.widen(x)).astype(x.dtype)

    return fn


def spoiled(fn, at, steps=1):
    """`fn`, moved `steps` values away from zero at one input."""

    def wrong(x):
        y = np.array(fn(x))
        y.view(f"i{y.itemsize}")[ulp.widen(x) == at] += steps
        return y

    return wrong


def run(fn, name, allowances, stride):
    candidates, parts = [Candidate(fn, allowances)], references.resolve(name)
    chunks = float32_sweep.plan(candidates, parts, stride)
    return float32_sweep.run(candidates, parts, chunks)[0].result()


class SweepTest(parameterized.TestCase):
    @parameterized.parameters("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz")
    def test_narrow_types_are_swept_whole(self, dtype):
        result = testing.sweep(spoiled(rounded(np.trunc), -2.5, 3), "trunc", dtype)
        count = 256 ** np.dtype(dtype).itemsize
        self.assertEqual((result.max_ulp, result.worst_input), (3, -2.5))
        self.assertEqual((result.count, result.misrounded), (count, 1))
        self.assertEqual(
            {edge: n for edge, n in result.histogram.items() if n}, {0.5: count - 1, 4: 1}
        )
        self.assertEqual({e: error for e, error in result.by_binade.items() if error}, {1: 3})

    @parameterized.parameters("float16", "bfloat16", "float32", "float64")
    def test_a_signalling_nan_is_quiet_once_widened(self, dtype):
        # Else NumPy prints a warning in the middle of a report, on some CPUs.
        infinity = np.array([np.inf], dtype)
        signalling = (infinity.view(f"u{infinity.itemsize}") + 1).view(dtype)
        (bits,) = ulp.widen(signalling).view(np.uint64).tolist()
        self.assertEqual(bits >> 51, 0xFFF)  # The exponent, and the bit that marks it quiet.

    @parameterized.parameters(2.5, -2.5)
    def test_float32_judges_each_sign(self, at):
        result = testing.sweep(spoiled(rounded(np.trunc), at, 3), "trunc", stride=STRIDE)
        self.assertEqual((result.max_ulp, result.worst_input, result.count), (3, at, 4096))
        self.assertEqual((result.misrounded, result.asymmetric, result.histogram[4]), (1, 1, 1))
        self.assertEqual(result.by_binade, dict.fromkeys(range(-127, 129), 0) | {1: 3})

    @parameterized.parameters(("cos", np.cos), ("acos", np.arccos), ("square", np.square))
    def test_a_right_function_passes(self, name, function):
        result = testing.sweep(rounded(function), name, stride=STRIDE + 1)
        self.assertEqual((result.misrounded, result.count), (0, 4096))
        self.assertBetween(result.max_ulp, 0.49, 0.5)

    @parameterized.parameters(
        ("sin", np.sin, -(2.0**-140), 2.0**-127),
        ("tanh", np.tanh, 100, 64),
        ("asin", np.arcsin, 5, 4),
    )
    def test_one_wrong_input_is_found_on_a_plateau(self, name, function, at, binade):
        low, high = (-2 * binade, 0) if at < 0 else (binade, 2 * binade)
        right = rounded(function)
        result = testing.sweep(
            lambda x: np.where(np.asarray(x) == at, np.float32(7), right(x)),
            name,
            low=low,
            high=high,
        )
        self.assertEqual((result.worst_input, result.misrounded), (at, 1))
        self.assertEqual(result.count, 2**23 + (2 if at < 0 else 1))

    def test_reducing_on_the_device_gives_the_same_result(self):
        fn = spoiled(jax.jit(jnp.tanh), -2.5, 3)
        for options in ({"stride": STRIDE}, {"low": 64, "high": 128}):
            expected = testing.sweep(fn, "tanh", **options)
            with mock.patch.object(float32_targets, "on_cpu", return_value=False):
                self.assertEqual(testing.sweep(fn, "tanh", **options), expected)

    @parameterized.parameters(1, STRIDE + 1, 2**40)
    def test_the_plan_holds_each_input_once(self, stride):
        start = 0
        candidates = [Candidate(abs, Allowances(limit=1e7))]
        for chunk in float32_sweep.plan(candidates, references.resolve("cos"), stride):
            self.assertEqual((chunk.first, len(chunk.signs)), (start, 2))
            start += chunk.length * stride
        self.assertBetween(start, 2**31, 2**31 + stride - 1)

    def test_a_range_includes_its_ends_and_nothing_outside(self):
        def count(low, high):
            return testing.sweep(jnp.trunc, "trunc", low=low, high=high).count

        self.assertEqual(count(1, 1 + 2.0**-20), 9)
        self.assertEqual(count(-1 - 2.0**-20 + 1e-12, -1 - 1e-12), 7)
        self.assertEqual(count(-(2.0**-149), 2.0**-148), 5)

    def test_a_near_tie_is_settled_precisely(self):
        # The screen sees a tie, which it would break downwards, to even.
        reference = testing.Reference(
            lambda x: x + 2.0**-24, lambda x: gmpy2.mpfr(x) + 2.0**-24 + 2.0**-90
        )
        for step, misrounded in ((2.0**-23, 0), (0.0, 9)):
            fn = jax.jit(lambda x, step=step: x + step)
            result = testing.sweep(fn, reference, low=1, high=1 + 2.0**-20)
            self.assertEqual((result.misrounded, result.max_ulp > 0.5), (misrounded, not step))

    def test_beyond_its_limit_a_function_is_held_only_to_its_peak(self):
        def cos(beyond):
            return lambda x: np.where(
                np.isfinite(x) & (np.abs(x) > 1e7), np.float32(beyond), rounded(np.cos)(x)
            )

        allowances = Allowances(limit=1e7, peak=1.0)
        self.assertLessEqual(run(cos(-1), "cos", allowances, STRIDE).max_ulp, 0.5)
        self.assertEqual(run(cos(1.001), "cos", allowances, STRIDE).max_ulp, math.inf)
        self.assertEqual(run(cos(math.nan), "cos", allowances, STRIDE).max_ulp, math.inf)

    @parameterized.parameters(False, True)
    def test_the_device_judges_as_the_host_does(self, allow_flush):
        edges = [0, 2.0**-160, 2.0**-149, 2.0**-126, 1, 2.0**128 - 2.0**104, 1e50, np.inf, np.nan]
        exact = np.outer(edges, 1 + np.arange(-9, 10) * 2.0**-26).ravel()
        exact = np.concatenate([exact, -exact])
        with np.errstate(over="ignore"):
            near = (exact.astype(np.float32).view(np.int32) + np.arange(-3, 4)[:, None]).astype(
                "i4"
            )
        others = np.float32([0, -0.0, np.inf, np.nan])[:, None].repeat(exact.size, axis=1)
        got = np.concatenate([near.view(np.float32), -near.view(np.float32), others])
        exact, got = np.broadcast_to(exact, got.shape).ravel(), got.ravel()
        with jax.enable_x64(True):
            target = float32_errors.target(exact)
        device = np.asarray(float32_errors.errors(got, target, Allowances(allow_flush), None))
        host = judge.errors(got, ulp.Exact(exact, np.zeros_like(exact)), allow_flush)
        np.testing.assert_array_equal(device > 0.5, host > 0.5)
        np.testing.assert_allclose(np.minimum(device, 1e29), np.minimum(host, 1e29), 2e-7, 1e-30)

    @parameterized.parameters(
        ({"dtype": "float64"}, ValueError, "assert_ulp"),
        ({"dtype": "int32"}, TypeError, "floating-point"),
        ({"stride": 0}, ValueError, "stride"),
        ({"low": 2, "high": 1}, ValueError, "at most"),
        ({"low": math.nan}, ValueError, "at most"),
        ({"low": 0.1, "high": 0.1}, ValueError, "no float32 value"),
    )
    def test_refuses_bad_arguments(self, options, error, message):
        with self.assertRaisesRegex(error, message):
            testing.sweep(jnp.cos, "cos", **options)


if __name__ == "__main__":
    absltest.main()
