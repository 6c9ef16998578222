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
    @parameterized.parameters(*support.OPERATORS)
    def test_every_operator_keeps_its_values(self, name):
        fn, xs = support.operator(name), programs.operands(name)
        self.assertEmpty(programs.ours(ops.inline(fn), *xs))
        np.testing.assert_array_equal(ops.inline(fn)(*xs), fn(*xs))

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
            np.testing.assert_array_equal(ops.inline(ops.sin)(x), ops.sin(x))

    def test_portable_has_no_64_bit_type(self):
        text = str(jax.make_jaxpr(ops.inline(support.operator("sincos", "portable")))(X))
        self.assertNotRegex(text, r"[fiu]64\[")

    def test_inside_control_flow_blocks_gradients_and_substitute(self):
        def fn(x):
            x = lax.scan(lambda y, _: (jax.checkpoint(jnp.sin)(y), None), x, length=2)[0]
            return ops.cosh(x, soc="Ascend910B1").sum()

        gradient = jax.grad(ops.substitute(fn))
        self.assertEmpty(programs.ours(ops.inline(gradient), X))
        programs.assert_close(ops.inline(gradient)(X), gradient(X))

    def test_derivatives_of_the_result(self):
        second = jax.vmap(jax.grad(jax.grad(ops.inline(ops.sin))))
        programs.assert_close(second(X), -np.sin(X))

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
