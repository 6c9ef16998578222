"""A bound holds wherever the call stands, against the argument as it was rounded."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import checkify

from tests import support

RNG = np.random.default_rng(0)
X = RNG.uniform(0.01, 2.9, 4096).astype(np.float32)
KERNELS = [(mode, False) for mode in support.MODES] + [("high_performance", True)]


def kernel_of(name, mode, accelerator, written_out=False):
    if accelerator:
        return support.accelerator_kernel(name, mode, written_out)
    return support.operator(name, mode)


def check(result, name, mode, argument):
    support.assert_within_bound(lambda _: result, name, mode, np.asarray(argument))


class ArgumentTest(parameterized.TestCase):
    @parameterized.product(name=["sin", "cos", "cosh"], kernel=KERNELS)
    def test_behind_arithmetic(self, name, kernel):
        fn, c, count = kernel_of(name, *kernel), np.float32(30.1), np.arange(4096, dtype=np.float32)

        @jax.jit
        def program(a, b):
            # LLVM knows that the last product is positive, and so may drop an absolute value.
            ramp = lax.iota(np.uint32, 4096).astype(np.float32) * np.float32(0.0201)
            return fn(c * a), fn(a + c), fn(a * b), fn(ramp)

        arguments = c * X, X + c, X * X[::-1], count * np.float32(0.0201)
        for result, argument in zip(program(X, X[::-1]), arguments, strict=True):
            check(result, name, kernel[0], argument)

    @parameterized.parameters(*support.SINGLE_VALUED)
    def test_every_portable_kernel_behind_a_multiply(self, name):
        step = np.float32(1 / 4001 if support.OPERATORS[name].domain[1] == 1 else 0.0107)
        fn = support.operator(name, "portable")
        result = jax.jit(lambda: fn(lax.iota(np.uint32, 4000).astype(np.float32) * step))()
        check(result, name, "portable", np.arange(4000, dtype=np.float32) * step)

    @parameterized.product(name=["sin", "sinh", "square", "trunc"], dtype=["float16", "bfloat16"])
    def test_behind_a_cast(self, name, dtype):
        for mode in support.MODES:
            fn = support.operator(name, mode)
            result = jax.jit(lambda x, fn=fn: fn(x.astype(dtype)))(3 * X)
            check(result, name, mode, (3 * X).astype(dtype))

    @parameterized.parameters(*support.MODES)
    def test_with_x64_on(self, mode):
        fn, x = support.operator("sincos", mode), RNG.uniform(0, 1e4, 4096)
        with jax.enable_x64(True):
            result = jax.jit(lambda x: fn(x.astype(np.float32)))(x)
        check(result, "sincos", mode, x.astype(np.float32))
        if mode in support.GENERAL_MODES:
            with jax.enable_x64(True):
                scaled = jax.jit(lambda x: fn(30.1 * x))(x)
            check(scaled, "sincos", mode, 30.1 * x)


class ResultTest(parameterized.TestCase):
    @parameterized.product(name=list(support.OPERATORS), dtype=["bfloat16", "float32"])
    def test_a_result_is_rounded_before_it_is_consumed(self, name, dtype):
        """A wider type, or a multiply that is fused with the consumer's sum, would leave a rest."""
        operator = support.OPERATORS[name]
        x = support.in_domain(name, dtype=jnp.dtype(dtype))
        fn = support.operator(name, "high_performance")

        @jax.jit
        def rest(x, y):
            return support.first(fn(*[x] * operator.arity)).astype(np.float32) - y

        alone = np.asarray(rest(x, np.zeros(x.size, np.float32)))
        np.testing.assert_array_equal(rest(x, alone), 0)
        if not operator.absolute:
            np.testing.assert_array_equal(alone, alone.astype(x.dtype).astype(np.float32))

    def test_a_narrow_square(self):
        widened = jax.jit(lambda x: support.operator("square")(x).astype(np.float32))
        self.assertEqual(widened(jnp.bfloat16(1.0078125)), 1.015625)


class PlacementTest(parameterized.TestCase):
    @parameterized.product(name=["sin", "cos", "sinh", "atan"], kernel=KERNELS)
    def test_constant_folded_mapped_scanned_and_reduced(self, name, kernel):
        fn, x = kernel_of(name, *kernel, written_out=True), 30 * X

        @jax.jit
        def program(x):
            # Each row's sum is one element exactly, yet the kernel stands ahead of a reduction.
            mask = lax.broadcasted_iota(np.int32, (4096, 32), 1) == 0
            rows = jnp.where(mask, x[:, None], np.float32(0.5))
            reduced = jnp.sum(fn(rows) * mask.astype(np.float32), axis=1)
            return jax.vmap(fn)(x), lax.map(fn, x), reduced

        for result in program(x):
            check(result, name, kernel[0], x)
        check(jax.jit(lambda: fn(jnp.asarray(x[:64])))(), name, kernel[0], x[:64])

    @parameterized.product(name=["sincos", "cosh"], mode=support.MODES)
    def test_position_and_neighbours_do_not_matter(self, name, mode):
        fn, x = support.operator(name, mode), np.append(30 * X[:1001], np.float32([1e30, np.nan]))
        y = np.asarray(fn(x))
        for shift in (1, 5, 14):
            shifted = np.roll(np.asarray(fn(np.roll(x, shift))), -shift, axis=-1)
            np.testing.assert_array_equal(shifted, y)

    @parameterized.parameters(*support.ALL)
    def test_debug_nans_is_not_tripped(self, name):
        x = np.clip(np.float32([0, 1e-40, 0.5, -1, 3e38]), *support.OPERATORS[name].domain)
        x = x[~support.at_a_pole(name, x)]
        with jax.debug_nans(True), jax.disable_jit():
            self.assertFalse(np.isnan(support.operator(name)(x)).any())


class DebuggingTest(parameterized.TestCase):
    @parameterized.product(wrap=[lambda f: f, jax.jit], soc=[None, "Ascend310P1"])
    def test_a_real_nan_or_infinity_is_traced_to_its_operator(self, wrap, soc):
        with jax.debug_nans(True), self.assertRaisesRegex(FloatingPointError, r"nan\).* asin"):
            wrap(support.operator("asin", soc=soc))(np.float32(2)).block_until_ready()
        with jax.debug_infs(True), self.assertRaisesRegex(FloatingPointError, r"inf\).* cosh"):
            wrap(support.operator("cosh", soc=soc))(np.float32(100)).block_until_ready()

    def test_checkify_takes_weak_types(self):
        error, y = checkify.checkify(support.operator("cos"), checkify.all_checks)(jnp.full(3, 0.5))
        self.assertIsNone(error.get())
        np.testing.assert_allclose(y, np.cos(0.5), rtol=1e-7)


if __name__ == "__main__":
    absltest.main()
