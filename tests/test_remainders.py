"""fmod and remainder give NumPy's bits, however they are computed."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jax_ascend_ops as ops
from jax_ascend_ops._core import modes
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import features
from jax_ascend_ops._testing.sweeps import inputs
from tests import programs, support
from tools import emulator

NAMES = [name for name in support.PAIRED if support.OPERATORS[name].exact]


def assert_same_bits(got, expected):
    number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(np.asarray(got)), ~number)
    np.testing.assert_array_equal(*(support.bit_patterns(v)[number] for v in (got, expected)))


@np.errstate(all="ignore")
def in_numpy(name, x, y):
    return getattr(np, name)(x, y)


class ValueTest(parameterized.TestCase):
    @parameterized.product(name=NAMES, dtype=["float16", "bfloat16", "float32", "float64"])
    def test_every_kernel_keeps_subnormals_and_the_signs_of_zeros(self, name, dtype):
        x, y = inputs.operands(name, 20_000, dtype)
        kernels = [
            support.accelerator_kernel(name, modes.DEFAULT_MODE, written_out)
            for written_out in (False, True)
        ]
        with jax.enable_x64(dtype == "float64"):
            for fn in support.operator(name), *kernels:
                assert_same_bits(jax.jit(fn)(x, y), in_numpy(name, x, y))

    @parameterized.product(name=NAMES, dtype=["float8_e4m3fn", "float8_e5m2"])
    def test_every_pair_of_8_bit_floats(self, name, dtype):
        x = inputs.every_value(dtype)
        expected = in_numpy(name, np.float32(x)[:, None], np.float32(x)).astype(dtype)
        assert_same_bits(support.operator(name)(x[:, None], x[None]), expected)

    @parameterized.product(name=NAMES, fused=sorted({False, features.HAS_FMA}))
    def test_on_a_model_of_a_gpu(self, name, fused):
        """Its division may be 2 ULP off. Significands near 1 and 2 leave the least room."""
        x = inputs.operands(name, 8000, "float32")[0]
        run = functools.partial(Kernel(support.OPERATORS[name]).run, "accelerator", fused=fused)
        for y in np.uint32([3, 0x7F_FFFF, 0x80_0001, 0xFF_FFFF, 0x3DCC_CCCD]).view(np.float32):
            program = emulator.Program(lambda x, y=y: run(x, jnp.asarray(y)), np.float32)
            for error in emulator.DIVISION_ERRORS:
                for fuse in emulator.compilers(2):
                    assert_same_bits(*program(x, fuse, division_error=error), in_numpy(name, x, y))

    @parameterized.product(name=NAMES, dtype=["int8", "uint8"])
    def test_every_pair_of_small_integers(self, name, dtype):
        x = np.arange(256).astype(dtype)
        got = support.operator(name)(x[:, None], x[None])
        np.testing.assert_array_equal(got, in_numpy(name, x[:, None], x), strict=True)

    def test_the_slope_in_the_divisor_is_the_true_quotient(self):
        """In float32, 1 / 0.1 rounds to 10, although 0.1 goes into 1 only nine times."""
        self.assertEqual(jax.grad(ops.fmod, (0, 1))(1.0, 0.1), (1, -9))
        self.assertEqual(jax.grad(ops.mod, (0, 1))(-1.0, 0.1), (1, 10))


class SubstituteTest(parameterized.TestCase):
    @parameterized.parameters(*modes.MODES)
    def test_no_bit_changes(self, mode):
        def fn(x, y):
            return lax.rem(x, y), x % y

        x, y = inputs.operands("fmod", 5000, "float32")
        y = np.where(abs(y) < 2.0**-126, 0, y)  # JAX on a CPU takes a subnormal divisor for zero.
        wrapped = ops.substitute(fn, mode=mode)
        self.assertNotIn("rem", programs.census(wrapped, x, y))
        for got, expected in zip(wrapped(x, y), jax.jit(fn)(x, y), strict=True):
            assert_same_bits(got, np.asarray(expected))

    def test_integers_are_neither_replaced_nor_reported(self):
        n = np.arange(5)
        self.assertEqual(str(ops.substitutions(lambda n: n % 3, n)), "nothing to replace")
        self.assertEmpty(programs.ours(ops.substitute(lambda n: n % 3), n))


if __name__ == "__main__":
    absltest.main()
