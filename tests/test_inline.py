"""`inline`: only JAX's primitives are left, with the same bounds, and no wrong derivative."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import jet

import jax_ascend_ops as ops
from tests import programs, support
from tests.programs import X


class InlineTest(parameterized.TestCase):
    def test_every_operator_keeps_its_values(self):
        def fn(operands):
            return {name: support.operator(name)(*xs) for name, xs in operands.items()}

        operands = {name: programs.operands(name) for name in support.OPERATORS}
        self.assertEmpty(programs.ours(ops.inline(fn), operands))
        for name, got in programs.run(ops.inline(fn), operands).items():
            expected = programs.exact(name, *operands[name])
            np.testing.assert_allclose(support.first(got), expected, 1.2e-7, 1e-8, err_msg=name)

    @parameterized.parameters(*support.MODES)
    def test_another_interpreter_keeps_the_bound(self, mode):
        def interpreted(x):
            closed = jax.make_jaxpr(ops.inline(support.operator("cos", mode)))(x)
            return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, x)[0]

        support.assert_within_bound(interpreted, "cos", mode, support.float32_inputs()[::50])

    @parameterized.parameters(jnp.bfloat16, np.complex64, np.float64, np.int32)
    def test_other_types(self, dtype):
        with jax.enable_x64(dtype == np.float64):
            x = (X * 9).astype(dtype)
            got = programs.run(ops.inline(ops.sin), x)
        expected = np.sin(x.astype(complex))
        self.assertEqual(got.dtype, np.float32 if dtype == np.int32 else dtype)
        programs.assert_close(np.asarray(got, complex), expected, float(jnp.finfo(got.dtype).eps))

    def test_portable_has_no_64_bit_type(self):
        text = str(jax.make_jaxpr(ops.inline(support.operator("sincos", "portable")))(X))
        self.assertNotRegex(text, r"[fiu]64\[")

    def test_inside_control_flow_blocks_gradients_and_substitute(self):
        def fn(x):
            x = lax.scan(lambda y, _: (jax.checkpoint(jnp.sin)(y), None), x, length=2)[0]
            return ops.cosh(x, soc="Ascend910B1").sum()

        gradient = jax.grad(ops.substitute(fn))
        self.assertEmpty(programs.ours(ops.inline(gradient), X))
        once, twice = np.sin(X), np.sin(np.sin(X))
        expected = np.sinh(twice) * np.cos(once) * np.cos(X)
        programs.assert_close(programs.run(ops.inline(gradient), X), expected)

    def test_inside_a_root_search(self):
        fn, a = ops.inline(lambda a: programs.root(ops.sin, a)), np.float32(0.5)
        self.assertNotIn("ascend_kernel", str(jax.jit(fn).trace(a).lojax.jaxpr))
        got = programs.run(lambda a: (fn(a), jax.grad(fn)(a)), a)
        programs.assert_close(got, (np.pi / 6, 0.75**-0.5))

    def test_derivatives_of_the_result(self):
        second = jax.vmap(jax.grad(jax.grad(ops.inline(ops.sin))))
        programs.assert_close(programs.run(second, X), -np.sin(X))

    def test_a_dropped_rule_is_never_a_wrong_number(self):
        def inner(x, w):
            return lax.scan(lambda y, _: (y * ops.inline(ops.sin)(w), None), x, length=2)[0]

        try:
            got = jax.grad(lambda w: jax.grad(inner)(1.0, w))(0.5)
        except NotImplementedError as error:
            self.assertIn("nextafter", str(error))
        else:
            programs.assert_close(got, np.sin(1.0))

    def test_jet_raises(self):
        with self.assertRaises((KeyError, AttributeError, jax.errors.UnexpectedTracerError)):
            jet.jet(ops.inline(ops.sin), (X,), ((X,),))


if __name__ == "__main__":
    absltest.main()
