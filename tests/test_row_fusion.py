"""In a softmax or a layer norm, a GPU gets our kernels in a form that it can fuse with the sums."""

import types

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from jax_ascend_ops._core import row_fusion
from jax_ascend_ops._core.dispatch import Kernel
from tests import programs, support

_CONTEXT = types.SimpleNamespace(is_forward_compat=lambda: False)


def for_a_gpu(fn):
    x = jax.ShapeDtypeStruct((64, 256), np.float32)
    return jax.jit(ops.substitute(fn)).trace(x).lower(lowering_platforms=("cuda",)).as_text()


def layer_norm(x):
    centred = x - x.mean(1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(1, keepdims=True) + 1e-5)


class RowFusionTest(parameterized.TestCase):
    @parameterized.parameters(jax.nn.softmax, jax.nn.log_softmax, layer_norm)
    def test_there_is_no_map_and_no_shift(self, fn):
        self.assertNotRegex(for_a_gpu(lambda x: fn(x)), r"stablehlo\.(map|shift)")

    def test_any_other_kernel_stays_a_map(self):
        self.assertIn("stablehlo.map", for_a_gpu(jnp.exp))

    def test_a_kernel_that_is_written_out_keeps_its_bound(self):
        for name in (name for name in programs.STANDING_IN if support.OPERATORS[name].arity == 1):

            def run(x, name=name):
                return row_fusion.for_gpu(
                    _CONTEXT, Kernel(support.OPERATORS[name], in_row=True), x
                )[0]

            x = support.in_domain(name, 200, np.float32)
            if "ascend_map" not in programs.census(run, x):
                with self.subTest(name):
                    exact = programs.exact(name, x)
                    error = abs(jax.jit(run)(x) - exact) / np.spacing(np.float32(abs(exact)))
                    self.assertLessEqual(error.max(), 1)


if __name__ == "__main__":
    absltest.main()
