"""Shapes, dtypes, weak types and errors are those of jax.numpy."""

import inspect
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from jax_ascend_ops._testing.sweeps import peers
from tests import support

DTYPES = [
    *(bool, np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64),
    *(jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.bfloat16, np.float16, np.float32, np.float64),
]


ALIASES = ["arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "power"]
ALIASES += ["gammaln", "mod"]
OTHERS = [
    "audit",
    "blockwise",
    "inline",
    "reproducible",
    "rotary_table",
    "stabilize",
    "substitute",
    "substitutions",
    "tiling",
    "tune",
]
OTHERS += ["Audit", "Finding", "Reproducible", "Substitutions", "Tuned", "Tuning"]


def kind(y):
    return y.shape, y.dtype, jax.typeof(y).weak_type


class PromotionTest(parameterized.TestCase):
    @parameterized.product(name=["cos", "sinh", "square", "trunc"], x64=[False, True])
    def test_like_jnp(self, name, x64):
        with jax.enable_x64(x64):
            arguments = [np.ones((2, 3), dtype) for dtype in DTYPES]
            arguments += [2, 1.5, True, np.float32(1), jnp.full((3,), 1.5), jnp.full((), 2)]
            arguments += [np.zeros((0, 4), np.float32)]
            if name != "trunc":
                arguments += [1j, np.ones(2, np.complex64), np.ones(2, np.complex128)]
            for x in arguments:
                ours, theirs = (jax.eval_shape(getattr(m, name), x) for m in (ops, jnp))
                self.assertEqual(kind(ours), kind(theirs), repr(x))

    @parameterized.parameters(None, "Ascend310P1")
    def test_scalars_empty_arrays_and_weak_types_run(self, soc):
        for x in (2, 2.0, np.int8(2), jnp.full((20_000,), 2.0)):
            for y, exact in zip(ops.sincos(x, soc=soc), (np.sin(2), np.cos(2)), strict=True):
                self.assertEqual(kind(y), kind(jnp.cos(x)))
                np.testing.assert_allclose(y, exact, rtol=1e-7)
        self.assertEqual(ops.sincos(np.zeros((0, 3)), soc=soc)[1].shape, (0, 3))
        self.assertEqual((ops.cos(1.0, soc=soc) * jnp.ones((), jnp.bfloat16)).dtype, jnp.bfloat16)

    @parameterized.parameters(np.int8, np.uint8, np.int32, np.int64)
    def test_integers_wrap_in_square_and_pass_through_trunc(self, dtype):
        info = np.iinfo(dtype)
        values = [info.min, info.min + 1, 0, 11, 100, info.max // 3, info.max]
        wrapped = [(v * v - info.min) % 2**info.bits + info.min for v in values]
        with jax.enable_x64(True):
            self.assertEqual(ops.square(np.array(values, dtype)).tolist(), wrapped)
            self.assertEqual(ops.trunc(np.array(values, dtype)).tolist(), values)

    def test_an_array_made_with_x64_keeps_its_bits_without(self):
        with jax.enable_x64(True):
            x, n = jnp.asarray(np.float64([1e10 + 1])), jnp.asarray(np.int64([1048575]))
        np.testing.assert_allclose(ops.cos(x), np.cos(1e10 + 1), rtol=1e-15)
        self.assertEqual(ops.square(n).tolist(), [1048575**2])
        for mode in support.GENERAL_MODES:
            sines = [ops.sincos_product(a, 0.125, mode=mode)[0] for a in (x, n)]
            np.testing.assert_allclose(sines, np.sin([[(1e10 + 1) / 8], [1048575 / 8]]), atol=1e-7)


class TwoOperandTest(parameterized.TestCase):
    @parameterized.product(name=support.PAIRED, case=[(False, "standard"), (True, "strict")])
    def test_promotion_is_jnps(self, name, case):
        def outcome(fn, a, b):
            try:
                return kind(jax.eval_shape(lambda: fn(a, b)))[:2]
            except ValueError:  # What strict promotion refuses.
                return None

        dtypes = (bool, np.uint8, np.int32, jnp.bfloat16, np.float64)
        arguments = [2, 1.5, *(np.ones(3, dtype) for dtype in dtypes)]
        with jax.enable_x64(case[0]), jax.numpy_dtype_promotion(case[1]):
            for a, b in itertools.product(arguments, repeat=2):
                if expected := outcome(peers.peer(name), a, b):
                    self.assertEqual(outcome(getattr(ops, name), a, b), expected, (a, b))

    def test_an_integer_exponent_is_not_rounded(self):
        self.assertEqual(ops.pow(jnp.bfloat16(-1), 257), -1)
        x, n = np.float32(-1 - 2.0**-23), 2**29 + 31
        np.testing.assert_allclose(ops.pow(x, np.array([n], np.int32)), float(x) ** n, rtol=7e-8)

    def test_integer_powers_are_exact_and_wrap(self):
        x, n = np.int32([3, -3, 2, 0, 7, -1, 5]), np.int32([19, 3, 31, 0, 100, -3, -1])
        wrapped = (7**100 + 2**31) % 2**32 - 2**31
        self.assertEqual(ops.pow(x, n).tolist(), [3**19, -27, -(2**31), 1, wrapped, -1, 0])
        with self.assertRaisesRegex(TypeError, "negative power"):
            ops.pow(x, -1)


class ErrorTest(parameterized.TestCase):
    @parameterized.product(name=["cos", "square"], x=[[1.0], (1.0, 2.0), None, "1", {"a": 1.0}])
    def test_what_is_no_array(self, name, x):
        with self.assertRaises(TypeError):
            getattr(ops, name)(x)

    @parameterized.product(name=list(support.OPERATORS), dtype=[">f4", ">f8", ">i8"])
    def test_the_wrong_byte_order_is_named(self, name, dtype):
        with self.assertRaisesRegex(TypeError, f"{name} takes .* byte order"):
            support.operator(name)(*[np.ones(3, dtype)] * support.OPERATORS[name].arity)

    def test_blockwise_names_it_too(self):
        with self.assertRaisesRegex(TypeError, "byte order"):
            ops.blockwise(jnp.cos, tile_size=2)(np.ones(3, ">f4"))

    def test_a_random_key(self):
        with self.assertRaisesRegex(TypeError, "numeric"):
            ops.cos(jax.random.key(0))

    @parameterized.parameters(*sorted(set(support.ALL) - set(support.COMPLEX)))
    def test_complex_input_where_there_is_no_kernel(self, name):
        with self.assertRaisesRegex(TypeError, f"{name} takes real input.*cosh"):
            support.operator(name)(1j)

    @parameterized.parameters(("fast",), (None,), (["portable"],))
    def test_an_unknown_mode_lists_the_choices(self, mode):
        with self.assertRaisesRegex(ValueError, "high_precision.*portable.*high_performance"):
            ops.cos(1.0, mode=mode)

    def test_an_unknown_soc_lists_the_choices(self):
        with self.assertRaisesRegex(ValueError, "Ascend910B1"):
            ops.square(1.0, soc="Ascend1")


class SurfaceTest(parameterized.TestCase):
    def test_the_public_names(self):
        functions = [name for name, op in support.OPERATORS.items() if not op.options]
        self.assertCountEqual(ops.__all__, [*functions, *ALIASES, *OTHERS])

    def test_an_alias_is_the_function_that_jnp_means_by_it(self):
        for alias in ALIASES:
            name = {"gammaln": "lgamma", "mod": "remainder", "power": "pow"}.get(alias)
            name = name or alias.replace("arc", "a")
            self.assertIs(getattr(ops, alias), getattr(ops, name))

    @parameterized.parameters(*support.ALL)
    def test_signature(self, name):
        x, *options = inspect.signature(support.operator(name).func).parameters.values()
        self.assertEqual(x.kind, x.POSITIONAL_ONLY)
        expected = ["mode", "soc"] if name in support.ROUNDING else ["soc"]
        self.assertEqual([o.name for o in options if o.kind == o.KEYWORD_ONLY], expected)


if __name__ == "__main__":
    absltest.main()
