"""`substitute` and `substitutions`: what is replaced, and how the wrapped function is called."""

import contextlib
import dataclasses
import gc
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jax_ascend_ops as ops
from jax_ascend_ops import _table
from jax_ascend_ops._core import calls
from tests import programs, support
from tests.programs import X


def wave(x):
    return jnp.sin(x) + jnp.tanh(x)


class ReplacementTest(parameterized.TestCase):
    def test_every_operator_stands_for_its_own_function(self):
        def fn(operands):
            return {name: programs.primitive_function(name)(*xs) for name, xs in operands.items()}

        operands = {name: programs.operands(name) for name in programs.STANDING_IN}
        for mode in support.MODES:
            operators = map(support.OPERATORS.get, operands)
            offered = [op.name for op in operators if op.exact or mode in op.modes]
            found = programs.ours(ops.substitute(fn, mode=mode), operands)
            self.assertEqual(found, {f"{name}:{mode}" for name in offered})
        for name, got in programs.run(fn, operands).items():  # JAX's own, as the table claims.
            np.testing.assert_allclose(
                got, programs.exact(name, *operands[name]), 1e-5, err_msg=name
            )

    @parameterized.parameters(jnp.bfloat16, np.complex64)
    def test_every_type_is_replaced_or_explained(self, dtype):
        def fn(operands):
            return {name: programs.primitive_function(name)(*xs) for name, xs in operands.items()}

        operands = {}
        for name in programs.STANDING_IN:
            with contextlib.suppress(TypeError):  # Not in JAX either.
                jax.eval_shape(fn, one := {name: programs.operands(name, dtype)})
                operands |= one
        real = {name for name in operands if not support.OPERATORS[name].takes_complex}
        left = real if dtype == np.complex64 else set()
        wrapped = ops.substitute(fn)
        self.assertEqual(jax.eval_shape(wrapped, operands), jax.eval_shape(fn, operands))
        self.assertEqual(programs.theirs(wrapped, operands), left)
        self.assertEqual(set(ops.substitutions(fn, operands).left), left)

    def test_large_arguments_keep_the_bound(self):
        x = np.random.default_rng(0).uniform(-1e9, 1e9, 2000).astype(np.float32)
        support.assert_within_bound(ops.substitute(jnp.cos), "cos", "high_precision", x)

    def test_weak_types_stay(self):
        def fn(x):
            return jnp.sin(1.0), jnp.cos(jnp.full((2, 3), 2.0)), jnp.tanh(x), jnp.sin(0.5) * x

        x = X.astype(np.float16)
        got, expected = ops.substitute(fn)(x), jax.jit(fn)(x)
        self.assertEqual([*map(jax.typeof, got)], [*map(jax.typeof, expected)])
        programs.assert_close(got, expected, 1e-3)

    def test_float64(self):
        with jax.enable_x64():
            x = X.astype(np.float64)
            programs.assert_close(ops.substitute(wave)(x), np.sin(x) + np.tanh(x), 1e-15)
            self.assertEqual(ops.substitute(wave)(X).dtype, np.float32)

    def test_names_and_exact_operators_are_not_matched(self):
        @jax.jit
        def sin(x):
            return jnp.trunc(jnp.square(3 * x))

        self.assertEmpty(programs.ours(ops.substitute(sin), X))
        self.assertEqual(str(ops.substitutions(sin, X)), "nothing to replace")

    def test_a_call_of_ours_keeps_its_mode(self):
        wrapped = ops.substitute(lambda x: ops.sin(jnp.tanh(x)), mode="high_performance")
        self.assertEqual(programs.ours(wrapped, X), {"sin:high_precision", "tanh:high_performance"})

    def test_only_takes_an_alias(self):
        wrapped = ops.substitute(jnp.arcsin, only=["arcsin"])
        self.assertEqual(programs.ours(wrapped, X), {"asin:high_precision"})

    @parameterized.parameters((["sin"], {"tanh"}), ("tanh", {"sin"}), ((), {"sin", "tanh"}))
    def test_only(self, only, left):
        wrapped = ops.substitute(wave, only=only)
        self.assertEqual(programs.theirs(wrapped, X), left)
        report = ops.substitutions(wrapped, X)
        self.assertEqual(report.left, {name: {"not named in `only`": 1} for name in left})

    def test_bad_options(self):
        for name in ("sine", "square", "sincos", 3):
            with self.assertRaisesRegex(ValueError, "choose from .*cosh"):
                ops.substitute(wave, only=[name])
        with self.assertRaisesRegex(TypeError, "only takes names"):
            ops.substitute(wave, only=3)
        with self.assertRaisesRegex(ValueError, "choose from 'high_precision'"):
            ops.substitute(wave, mode="fast")
        for transformation in (ops.substitute, ops.substitutions, ops.inline):
            with self.assertRaisesRegex(TypeError, "takes a function, not ndarray"):
                transformation(X)

    def test_report(self):
        def fn(x, *, steps):
            x = lax.fori_loop(0, steps, lambda _, x: jnp.sin(jnp.sin(x)), x)
            exact = lax.sin(x, accuracy=lax.AccuracyMode.HIGHEST)
            return exact, lax.reduce(x, 0.0, lambda a, b: lax.cosh(a) + b, [0])

        report = ops.substitutions(fn, support.shaped(8), steps=5)
        self.assertEqual(report.replaced, {"sin": 2})
        self.assertEqual(
            report.left,
            {"cosh": {"inside `reduce`": 1}, "sin": {"the call sets its own `accuracy`": 1}},
        )
        self.assertRegex(str(report), r"sin +2  replaced .*\ncosh +1  left: inside `reduce`")
        found = programs.census(lambda x: ops.substitute(fn)(x, steps=5), X, once=True)
        self.assertEqual([found[name] for name in ("sin:high_precision", "sin", "cosh")], [2, 1, 1])

    def test_a_root_search_is_replaced_or_explained(self):
        def fn(a):
            return programs.root(jnp.sin, a)

        report = ops.substitutions(fn, X[0])
        replaced = "ascend_kernel" in str(jax.jit(ops.substitute(fn)).trace(X[0]).lojax.jaxpr)
        self.assertIn("sin", report.replaced if replaced else report.left)


class TwoOperandTest(absltest.TestCase):
    def test_scalar_broadcast_and_integer_operands(self):
        def fn(x, y):
            odd = lax.pow(-np.ones(2, np.float32), np.int32([2**24 + 1, 2]))
            return lax.pow(x, y), lax.pow(np.float32(3), y), x**1.7, lax.pow(2.0, 0.3), odd

        x, y = abs(X)[:, None], X[None, :3]
        wrapped = ops.substitute(fn)
        self.assertEqual(ops.substitutions(wrapped, x, y).replaced, {"pow": 5})
        self.assertNotIn("pow", programs.census(wrapped, x, y))
        got = programs.run(wrapped, x, y)
        programs.assert_close(got, (x**y, 3**y, x**1.7, 2**0.3, np.array([-1, 1])))
        self.assertEqual(jax.eval_shape(wrapped, x, y), jax.eval_shape(fn, x, y))

    def test_a_square_and_its_slope_stay_exact(self):
        wrapped = ops.substitute(jax.grad(lambda x: jnp.sum(x**2.0)))
        self.assertEmpty(programs.ours(wrapped, X))
        self.assertRegex(str(ops.substitutions(wrapped, X)), "^pow +2  left: .*constant power.*$")
        np.testing.assert_array_equal(wrapped(X), 2 * X)


class NewOperatorTest(absltest.TestCase):
    """A row that is added to the table joins by itself."""

    def setUp(self):
        super().setUp()
        row = dataclasses.replace(support.OPERATORS["sin"], name="toy", stands_for=lax.bessel_i0e_p)
        self.enter_context(mock.patch.dict(_table.OPERATORS, toy=row))

    def test_it_is_put_in(self):
        wrapped = ops.substitute(lax.bessel_i0e, only=["toy"])
        self.assertEqual(programs.ours(wrapped, X), {"toy:high_precision"})

    def test_what_it_refuses_is_left(self):
        with mock.patch.object(calls, "call", side_effect=TypeError("refused")):
            left = ops.substitutions(lax.bessel_i0e, X).left
        self.assertEqual(left, {"toy": {"not offered for float32 in 'high_precision'": 1}})


class CallingTest(parameterized.TestCase):
    def test_pytrees_keywords_and_static_arguments(self):
        @ops.substitute
        def fn(tree, power, *, label, negate=False):
            """Its own words."""
            y = tree["f"](tree["x"]) ** power
            return {label: -y if negate else y, "rest": (label, power, None)}

        got = fn({"x": X, "f": jnp.sin}, 2, label="y", negate=True)
        self.assertEqual(got["rest"], ("y", 2, None))
        programs.assert_close(got["y"], -(np.sin(X) ** 2))
        self.assertEqual((fn.__name__, fn.__doc__), ("fn", "Its own words."))

    def test_a_method(self):
        class Model:
            scale = 2

            @ops.substitute
            def apply(self, x):
                return jnp.sin(self.scale * x)

        programs.assert_close(Model().apply(X), np.sin(2 * X))

    def test_a_float_in_a_pytree_stays_a_float(self):
        _, settings = ops.substitute(lambda x, s: (wave(x), s))(X, {"dropout": 0.1})
        self.assertIs(type(settings["dropout"]), float)

    def test_an_unhashable_argument_is_read_each_time(self):
        fn, names = ops.substitute(lambda x, names: jnp.sin(x * len(names))), {"a"}
        fn(X, names)
        names.add("b")
        programs.assert_close(fn(X, names), np.sin(2 * X))

    def test_the_function_is_not_kept_alive(self):
        def fn(x):
            return jnp.sin(x)

        ops.substitute(fn)(X)
        reference = weakref.ref(fn)
        del fn
        gc.collect()
        self.assertIsNone(reference())

    def test_nothing_else_changes(self):
        shared = jax.jit(wave)
        ops.substitute(shared)(X)
        self.assertEqual(programs.theirs(shared, X), {"sin", "tanh"})

    def test_with_jit_disabled(self):
        with jax.disable_jit():
            programs.assert_close(ops.substitute(jnp.sin)(X), np.sin(X))


if __name__ == "__main__":
    absltest.main()
