"""Each operator keeps its bound, in every mode and real type. `make accuracy` goes further."""

import functools
from fractions import Fraction
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from jax_ascend_ops import _table, testing
from jax_ascend_ops._arithmetic import fits
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import judge
from jax_ascend_ops._testing.sweeps import contract, inputs
from tests import bounds, support

FLOAT8 = [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e4m3fnuz]


def modes_of(name):
    return support.OPERATORS[name].modes


class BoundTest(parameterized.TestCase):
    @parameterized.product(name=support.ALL, dtype=["float16", "bfloat16", "float32"])
    def test_bound(self, name, dtype):
        x = support.float32_inputs() if dtype == "float32" else inputs.every_value(dtype)
        # In 16 bits the fast mode has the default's kernel, and the proof tries it.
        for mode in modes_of(name):
            if dtype == "float32" or mode != "high_performance":
                support.assert_within_bound(support.operator(name, mode), name, mode, x)

    @parameterized.product(name=["sincos", "cosh", "sinh"], dtype=["bfloat16", "float32"])
    def test_the_accelerators_own_fast_kernels(self, name, dtype):
        x = support.float32_inputs() if dtype == "float32" else inputs.every_value(dtype)
        kernel = jax.jit(support.accelerator_kernel(name, "high_performance"))
        support.assert_within_bound(kernel, name, "high_performance", x)

    @parameterized.parameters(*support.ALL)
    def test_8_bit_floats(self, name):
        """Each operator takes its turn with one of the types, and with one of the modes."""
        turn = support.ALL.index(name)
        x, mode = inputs.every_value(FLOAT8[turn % 3]), support.MODES[turn // 3 % 3]
        support.assert_within_bound(support.operator(name, mode), name, mode, x)

    @parameterized.parameters(*support.MODES)
    def test_an_exact_result_halfway_between_8_bit_floats_goes_to_the_even_one(self, mode):
        x = np.array([2.0**9, 2.0**11, 2.0**-13], jnp.float8_e5m2)
        np.testing.assert_array_equal(ops.log2(x, mode=mode).astype(np.float32), [8, 12, -12])

    @parameterized.parameters(*support.ALL)
    def test_float64(self, name):
        worst = support.worst_inputs("float64")
        x = np.concatenate([inputs.sample(name, 3000), inputs.edge_cases(name), worst, -worst])
        for mode in ("high_precision", "high_performance"):
            support.assert_within_bound(support.operator(name, mode), name, mode, x)

    @parameterized.parameters(
        ("erf", "0x1.400000099aa75p+0"),
        ("erf", "0x1.40000000109bdp+0"),
        ("erfc", "0x1.a33baf0932b0ap+4"),
        ("erfinv", "0x1.1e070d9955f52p-7"),
    )
    def test_float64_where_a_polynomials_terms_cancel_most(self, name, at):
        x = np.array([float.fromhex(at)])
        for fn in support.operator(name), support.accelerator_kernel(name, "portable", True):
            support.assert_within_bound(fn, name, "portable", x)

    @parameterized.parameters(*support.SINGLE_VALUED)
    def test_one_operation_at_a_time_so_that_nothing_is_fused(self, name):
        """Without `jit` no multiply is fused with an add, as on a CPU that cannot."""
        kernel = support.accelerator_kernel(name, "portable", written_out=True)
        for dtype in ("float16", "bfloat16"):
            support.assert_within_bound(kernel, name, "portable", inputs.every_value(dtype))
        support.assert_within_bound(
            kernel, name, "portable", support.float32_inputs()[::-3][: 2**16]
        )
        support.assert_within_bound(kernel, name, "portable", inputs.sample(name, 2000))

    def test_the_fast_erfinv_with_nothing_fused(self):
        kernel = contract.kernel_of("erfinv", "high_performance", "cpu", True)
        x = np.float32([float.fromhex("0x1.fd4fa4p-1")])
        support.assert_within_bound(kernel, "erfinv", "high_performance", x, "cpu")

    @parameterized.product(mode=support.GENERAL_MODES, dtype=[np.float32, np.float64])
    def test_sine_and_cosine_never_leave_the_unit_interval(self, mode, dtype):
        peaks = np.arange(1, 2000) * (np.pi / 2) + np.linspace(-3e-4, 3e-4, 41)[:, None]
        huge = np.geomspace(1e6, np.finfo(dtype).max / 2, 50_000)
        x = np.concatenate([peaks.ravel(), huge]).astype(dtype)
        with jax.enable_x64(dtype == np.float64):
            for fn in (
                support.operator("sincos", mode),
                support.accelerator_kernel("sincos", mode),
            ):
                self.assertLessEqual(np.abs(jax.jit(fn)(x)).max(), 1)

    @parameterized.parameters(*(n for n in support.ALL if _table.OPERATORS[n].symmetry))
    def test_symmetry_is_exact(self, name):
        x = support.float32_inputs()
        for mode in modes_of(name):
            plus, minus = np.split(np.asarray(support.operator(name, mode)(x)), 2)
            mirrored = -plus if _table.OPERATORS[name].symmetry == "odd" else plus
            number = ~np.isnan(plus)
            np.testing.assert_array_equal(
                support.bit_patterns(minus[number]), support.bit_patterns(mirrored[number])
            )

    @parameterized.product(name=support.PAIRED, dtype=["float16", "bfloat16", "float32", "float64"])
    def test_two_operands(self, name, dtype):
        x, other = inputs.operands(name, 8000, dtype)
        exact = judge.exact_values(*references.resolve(name), x, other)
        for mode in modes_of(name):
            (got,) = judge.evaluate(support.operator(name, mode), x, 1, other)
            error = judge.errors(got, exact, references.may_flush(name, dtype))
            bound = bounds.bound(name, mode, dtype, jax.default_backend())
            self.assertLessEqual(error.max(), bound, (x[error.argmax()], other[error.argmax()]))

    @parameterized.product(mode=support.GENERAL_MODES, dtype=["float32", "float64"])
    def test_powers_of_two_are_exact(self, mode, dtype):
        info = np.finfo(dtype)
        k = np.arange(info.minexp - info.nmant, info.maxexp)
        powers, normal = np.ldexp(1.0, k).astype(dtype), k >= info.minexp
        with jax.enable_x64(dtype == "float64"):
            np.testing.assert_array_equal(ops.log2(powers, mode=mode), k)
            got = np.asarray(ops.exp2(k.astype(dtype), mode=mode))
        np.testing.assert_array_equal(got[normal], powers[normal])

    def test_a_damaged_coefficient_is_caught(self):
        true_terms = fits.coefficients

        def damaged_terms(*key):
            first, second, *rest = true_terms(*key)
            return (first, second * (1 + Fraction(1, 2**27)), *rest)

        def worst():
            cosine = jax.jit(contract.kernel_of("cos", "high_precision", "cpu"))
            return testing.sweep(cosine, "cos", low=0.25, high=0.26).max_ulp

        self.assertLess(worst(), 0.51)
        jax.clear_caches()
        self.addCleanup(jax.clear_caches)
        with mock.patch.object(fits, "coefficients", damaged_terms):
            self.assertGreater(worst(), 0.51)


class KnownValueTest(parameterized.TestCase):
    @parameterized.parameters(
        ("cos", "float32", float.fromhex("0x1.f37c8ap+95"), -1.6147698e-9),
        ("cos", "float32", float.fromhex("0x1.f9cbe2p+7"), -4.1857068e-9),
        ("sin", "float32", 1e10, -0.48750603),
        ("cosh", "float32", float.fromhex("0x1.65a9f8p+6"), 3.4028196e38),
        ("cosh", "float32", float.fromhex("-0x1.65a9f8p+6"), 3.4028196e38),
        ("cosh", "float32", float.fromhex("0x1.65a9fap+6"), np.inf),
        ("sinh", "float32", 89, 2.2448064e38),
        ("cosh", "float16", 0.03125, 1.0009765625),
        ("square", "int32", 2147483647, 1),
        ("trunc", "float32", -0.3, -0.0),
        ("cos", "float64", 6381956970095103 * 2.0**797, -4.687165924254628e-19),
        ("cosh", "float64", 710.4758600739439, 1.7976931348621744e308),
        ("sinh", "float64", 710.475860073944, np.inf),
    )
    def test_value(self, name, dtype, x, expected):
        with jax.enable_x64(dtype == "float64"):
            y = getattr(ops, name)(np.array(x, dtype))
        self.assertEqual(support.bit_patterns(y), support.bit_patterns(np.array(expected, dtype)))

    @parameterized.product(mode=support.GENERAL_MODES, dtype=["bfloat16", "float32", "float64"])
    def test_exact_points(self, mode, dtype):
        def check(fn, x, expected):
            y = fn(np.array(x, dtype))
            np.testing.assert_array_equal(
                support.bit_patterns(y), support.bit_patterns(np.array(expected, dtype))
            )

        operator = functools.partial(support.operator, mode=mode)
        subnormal = float(jnp.finfo(dtype).smallest_subnormal) * 3
        with jax.enable_x64(dtype == "float64"):
            near_zero = [0.0, -0.0, subnormal, -subnormal]
            for name in ("cos", "cosh"):
                check(operator(name), near_zero, [1] * 4)
            check(jax.jit(support.accelerator_kernel("cos", mode)), near_zero, [1] * 4)
            for name in ("sin", "sinh", "tanh"):
                check(operator(name), near_zero, near_zero)
            check(
                operator("sinpi"), [0, 1, -1, 0.5, 1.5, -6, 2.0**70], [0, 0, -0.0, 1, -1, -0.0, 0]
            )
            check(operator("cospi"), [0, 1, -1, 0.5, 1.5, -6, 2.0**70], [1, -1, -1, 0, 0, 1, 1])


if __name__ == "__main__":
    absltest.main()
