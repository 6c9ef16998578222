"""`rotary_table`, against angles formed in 100-bit arithmetic."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from tests import programs, support

POSITIONS = np.int32([0, 1, -7, 2**24 - 1, 2**24, *np.random.default_rng(0).integers(0, 2**24, 59)])


def exact(positions, frequencies):
    with mpmath.workprec(100):
        angles = [[mpmath.mpf(float(p)) * f for f in frequencies] for p in positions]
        return [[[float(f(a)) for a in row] for row in angles] for f in (mpmath.sin, mpmath.cos)]


def powers(base, dim):
    with mpmath.workprec(100):
        return [mpmath.mpf(base) ** (mpmath.mpf(-i) / dim) for i in range(0, dim, 2)]


class RotaryTableTest(parameterized.TestCase):
    @parameterized.product(mode=support.OPERATORS["sincos_product"].modes, dtype=["i4", "f4"])
    def test_bound_with_traced_positions(self, mode, dtype):
        table = jax.jit(lambda p: ops.rotary_table(p, 24, base=5e5, mode=mode))
        got = table(POSITIONS.astype(dtype))
        bound = 4e-7 if mode == "high_performance" else 1e-7
        np.testing.assert_allclose(got, exact(POSITIONS, powers(5e5, 24)), rtol=0, atol=bound)

    def test_given_frequencies(self):
        frequencies = np.array([1 / 3, 0.1, 1e-5])
        got = jax.jit(lambda p: ops.rotary_table(p, 6, frequencies=frequencies))(POSITIONS)
        np.testing.assert_allclose(got, exact(POSITIONS, frequencies.tolist()), rtol=0, atol=1e-7)

    @parameterized.parameters(np.float32, jnp.bfloat16, np.float64)
    def test_dtypes_with_x64_on(self, dtype):
        frequencies = np.array([1 / 3, 0.1])
        expected = exact(POSITIONS, frequencies.tolist())
        with jax.enable_x64():
            table = jax.jit(lambda p: ops.rotary_table(p, 4, frequencies=frequencies, dtype=dtype))
            for kind in (np.int64, np.float64):
                got = np.asarray(programs.run(table, POSITIONS.astype(kind)))
                self.assertEqual(got.dtype, dtype)
                bound = float(jnp.finfo(dtype).eps)
                np.testing.assert_allclose(got.astype(float), expected, rtol=0, atol=bound)

    @parameterized.parameters((3,), (np.zeros((2, 3), np.uint8),), (np.zeros(0),))
    def test_shapes(self, positions):
        for table in jax.eval_shape(lambda: ops.rotary_table(positions, 8)):
            self.assertEqual((table.shape, table.dtype), ((*np.shape(positions), 4), np.float32))

    def test_derivative_in_position(self):
        got = programs.run(jax.jacfwd(lambda p: ops.rotary_table(p, 4, base=4)[0]), 3.0)
        np.testing.assert_allclose(got, [np.cos(3), np.cos(1.5) / 2], rtol=1e-6)

    @parameterized.parameters(
        ({"dim": 7}, ValueError, "positive and even"),
        ({"dim": 0}, ValueError, "positive and even"),
        ({"dim": 8.0}, TypeError, "static integer"),
        ({"base": -1}, ValueError, "positive and finite"),
        ({"base": "big"}, TypeError, "Python or NumPy number"),
        ({"frequencies": np.ones(8)}, ValueError, r"shape \(4,\)"),
        ({"frequencies": np.ones(4, complex)}, TypeError, "real numbers"),
        ({"dtype": np.int32}, TypeError, "floating type"),
        ({"dtype": np.float64}, ValueError, "jax_enable_x64"),
        ({"mode": "fast"}, ValueError, "choose from"),
        ({"positions": [1, 2]}, TypeError, "real positions, not list"),
    )
    def test_bad_input(self, arguments, error, message):
        with self.assertRaisesRegex(error, message):
            ops.rotary_table(**{"positions": POSITIONS, "dim": 8} | arguments)

    def test_rounded_frequencies_are_refused(self):
        with self.assertRaisesRegex(TypeError, "NumPy array"):
            ops.rotary_table(POSITIONS, 8, frequencies=jnp.ones(4))


if __name__ == "__main__":
    absltest.main()
