"""The sine and cosine of an exact product, against MPFR."""

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from tests import support

SIZE = 3000


def worst_error(results, a, b):
    """The largest absolute error of either result."""
    columns = [
        np.asarray(v).astype(float) if jnp.issubdtype(v.dtype, jnp.floating) else v
        for v in (*results, a, b)
    ]
    errors = []
    with gmpy2.context(precision=200):
        for sine, cosine, x, y in zip(*(column.tolist() for column in columns), strict=True):
            exact_sine, exact_cosine = gmpy2.sin_cos(gmpy2.mpfr(x) * gmpy2.mpfr(y))
            errors += [float(sine - exact_sine), float(cosine - exact_cosine)]
    return np.abs(errors).max()


def factors(a_dtype, b_dtype):
    """Factors of every magnitude, whose products crowd up to 2^31."""
    rng = np.random.default_rng(0)
    if jnp.issubdtype(a_dtype, jnp.integer):
        info = np.iinfo(a_dtype)
        a = rng.integers(info.min, info.max, SIZE, a_dtype) >> rng.integers(
            0, info.bits, SIZE, a_dtype
        )
        a[:2] = info.min, info.max
    else:
        info = jnp.finfo(a_dtype)
        exponents = rng.integers(info.minexp - info.nmant, info.maxexp - 1, SIZE)
        a = np.ldexp(rng.uniform(1, 2, SIZE) * rng.choice([-1, 1], SIZE), exponents).astype(a_dtype)
    product = np.exp2(30.9 - rng.exponential(9, SIZE)) * rng.choice([-1, 1], SIZE)
    largest = float(jnp.finfo(b_dtype).max)
    with np.errstate(divide="ignore", over="ignore"):
        return a, np.clip(product / a.astype(float), -largest, largest).astype(b_dtype)


class AccuracyTest(parameterized.TestCase):
    @parameterized.product(
        dtypes=[
            ("float32", "float32"),
            ("int32", "float32"),
            ("int32", "float64"),
            ("uint32", "float64"),
            ("int64", "float64"),
            ("float64", "float64"),
            ("bfloat16", "float32"),
            ("int8", "float16"),
        ],
        mode=support.GENERAL_MODES,
    )
    def test_float32(self, dtypes, mode):
        a, b = factors(*map(jnp.dtype, dtypes))
        results = ops.sincos_product(a, b, mode=mode)
        self.assertEqual(results[0].dtype, np.float32)
        self.assertLessEqual(
            worst_error(results, a, b), 4e-7 if mode == "high_performance" else 1e-7
        )

    @parameterized.product(
        dtype=["float64", "float32", "int32", "int64", "uint64"], traced=[False, True]
    )
    def test_float64(self, dtype, traced):
        a, b = factors(np.dtype(dtype), np.float64)
        with jax.enable_x64(True):
            results = (jax.jit(ops.sincos_product) if traced else ops.sincos_product)(b, a)
        self.assertEqual(results[0].dtype, np.float64)
        self.assertLessEqual(worst_error(results, a, b), 2e-16)

    @parameterized.parameters(*support.GENERAL_MODES)
    def test_a_traced_position_and_a_closed_over_frequency(self, mode):
        positions = np.array([1048575, 2**24 + 1, 2**31 - 1], np.int32)
        for frequency in (0.8659643233600653, np.float32(0.86596435)):
            results = jax.jit(lambda n, f=frequency: ops.sincos_product(n, f, mode=mode))(positions)
            self.assertLess(worst_error(results, positions, np.full(3, frequency)), 1e-7)
        self.assertAlmostEqual(results[1][0], 0.09017569, delta=1e-7)

    @parameterized.product(mode=support.GENERAL_MODES, dtype=["float32", "float64"])
    def test_special_and_huge_products(self, mode, dtype):
        largest = np.finfo(dtype).max
        a = np.array([0, -0.0, 0, 1e-10, np.inf, np.inf, np.nan, 1], dtype)
        b = np.array([3, 3, -largest, 1e-10, 1, 0, 1, -np.inf], dtype)
        huge = np.geomspace(1e4, largest / 2, 4000).astype(dtype)
        with jax.enable_x64(dtype == "float64"):
            sine, cosine = map(np.asarray, ops.sincos_product(a, b, mode=mode))
            beyond = ops.sincos_product(huge, huge, mode=mode)
        np.testing.assert_allclose(sine, [0, 0, 0, 1e-20] + [np.nan] * 4, rtol=2e-7)
        np.testing.assert_array_equal(np.signbit(sine[:3]), [False, True, True])
        np.testing.assert_array_equal(cosine, [1] * 4 + [np.nan] * 4)
        self.assertLessEqual(np.abs(beyond).max(), 1)


class InterfaceTest(parameterized.TestCase):
    def test_broadcasting_vmap_and_soc(self):
        positions, frequencies = np.arange(5000), np.array([1.0, 0.3, 0.01])
        angles = np.outer(positions, frequencies)
        for results in (
            ops.sincos_product(positions[:, None], frequencies[None, :]),
            ops.sincos_product(positions[:, None], frequencies[None, :], soc="Ascend310P3"),
            jax.vmap(lambda n: ops.sincos_product(n, frequencies))(jnp.asarray(positions)),
        ):
            np.testing.assert_allclose(results, [np.sin(angles), np.cos(angles)], atol=1e-7, rtol=0)

    def test_result_type(self):
        with jax.enable_x64(True):
            for a, b, dtype in [
                (np.int64(3), np.float32(1), np.float32),
                (np.float32(3), 0.5, np.float64),
                (jnp.ones((), jnp.bfloat16), True, np.float32),
            ]:
                self.assertEqual(ops.sincos_product(a, b)[0].dtype, dtype)

    def test_derivatives_use_the_exact_phase(self):
        a, b = np.float32(1048575), np.float32(0.86596435)
        angle = float(a) * float(b)

        def sine(a, b):
            return ops.sincos_product(a, b)[0]

        first = np.multiply([b, a], np.cos(angle))
        np.testing.assert_allclose(jax.grad(sine, (0, 1))(a, b), first, rtol=2e-6)
        np.testing.assert_allclose(jax.grad(sine, 1)(1048575, b), first[1], rtol=2e-6)
        mixed = jax.grad(jax.grad(sine, 0), 1)(a, b)
        np.testing.assert_allclose(mixed, np.cos(angle) - angle * np.sin(angle), rtol=2e-6)

    @parameterized.parameters((1j,), ([1.0],), ("1",), (None,), (2**70,))
    def test_what_is_no_real_array(self, bad):
        with self.assertRaisesRegex(TypeError, "takes real arrays"):
            ops.sincos_product(bad, 1.0)

    def test_unknown_mode(self):
        with self.assertRaisesRegex(ValueError, "portable"):
            ops.sincos_product(1.0, 1.0, mode="exact")


if __name__ == "__main__":
    absltest.main()
