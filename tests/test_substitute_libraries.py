"""`substitute` on programs that others wrote: Equinox with Optax, and Diffrax."""

import contextlib
import io

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest

import jax_ascend_ops as ops
from examples import substitute as example
from tests import programs


class LibraryTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.numpy_dtype_promotion("standard"))
        self.enter_context(jax.numpy_rank_promotion("allow"))

    def test_the_example_trains_as_it_would_unwrapped(self):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            got = example.main()
        for name in ("cos", "tanh"):  # In Optax's schedule, and in GELU.
            self.assertRegex(output.getvalue(), rf"(?m)^{name} +\d+  replaced")
        expected = example.train(eqx.filter_jit(example.step), *example.start())
        np.testing.assert_allclose(got[:20], expected[:20], rtol=1e-3)
        self.assertLess(got[-1], got[0] / 100)

    def test_a_solve_and_its_gradient(self):
        def solve(start):
            return diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, _: jnp.sin(y)),
                diffrax.Bosh3(),
                t0=0,
                t1=1,
                dt0=0.1,
                y0=start,
                stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
                max_steps=64,
            ).ys[0]

        traced = jax.jit(jax.value_and_grad(ops.substitute(solve))).trace(np.float32(0.5))
        names = {eqn.primitive.name for eqn in programs.equations(traced.jaxpr)}
        self.assertEqual(names & {"sin", "cos", "ascend_kernel"}, {"ascend_kernel"})
        end = 2 * np.arctan(np.e * np.tan(0.25))  # y' = sin y has tan(y / 2) grow as e^t.
        got = traced.lower().compile(programs.UNOPTIMIZED)(np.float32(0.5))
        programs.assert_close(got, (end, np.sin(end) / np.sin(0.5)), 1e-4)


if __name__ == "__main__":
    absltest.main()
