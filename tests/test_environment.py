"""What surrounds a call: compiler flags, a patched `jnp`, and meshes."""

import contextlib
import os
import subprocess
import sys
import tempfile
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from tests import support

FAST_MATH = "--xla_cpu_enable_fast_math=true"
CHIP = ops.tiling.Soc("small", 3, 1024)


def run_with_flags(flags, script):
    environment = os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )


class FlagTest(absltest.TestCase):
    def test_fast_math_is_refused_by_name_even_from_a_file_that_is_then_forgotten(self):
        script = (
            "import os, jax.numpy as jnp, jax_ascend_ops as ops\n"
            "x = jnp.arange(4.0) + 1; del os.environ['XLA_FLAGS']; ops.cos(x)"
        )
        with tempfile.NamedTemporaryFile("w") as file:
            print(FAST_MATH, file=file, flush=True)
            for flags in (FAST_MATH, file.name):
                last = [line for line in run_with_flags(flags, script).stderr.splitlines() if line]
                self.assertRegex("\n".join(last[-3:]), "RuntimeError.*xla_cpu_enable_fast_math")

    def test_the_bounds_hold_under_the_other_flags_for_floating_point(self):
        flags = (
            "--xla_cpu_enable_fast_min_max=true --xla_allow_excess_precision=true "
            "--xla_cpu_fast_math_honor_nans=false --xla_cpu_fast_math_honor_infs=false "
            "--xla_cpu_fast_math_honor_division=false --xla_cpu_enable_fast_math=false"
        )
        script = (
            "from tests import support as s\n"
            "for name in s.ALL:\n"
            "  for mode in s.OPERATORS[name].modes[-2:]:\n"
            "    x = s.np.append(s.float32_inputs()[::41], s.np.float32(['nan', 'inf', '-inf']))\n"
            "    s.assert_within_bound(s.operator(name, mode), name, mode, x)"
        )
        done = run_with_flags(flags, script)
        self.assertEqual(done.returncode, 0, done.stderr)


class LogTest(absltest.TestCase):
    def test_the_simplifier_does_not_loop_on_a_broadcast_argument(self):
        script = (
            "import jax, jax.numpy as jnp, jax_ascend_ops as ops\n"
            "for fn, dtype in (ops.cos, 'float16'), (ops.tanh, 'bfloat16'), (ops.asinh, 'f4'):\n"
            "  f = lambda x: fn(jnp.broadcast_to(x, (3, 1)), mode='portable')\n"
            "  jax.jit(f)(jnp.ones(1, dtype))"
        )
        done = run_with_flags("", script)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("simplif", done.stderr)


class PatchedTest(absltest.TestCase):
    def test_jnp_may_point_at_us(self):
        jax.clear_caches()
        with contextlib.ExitStack() as stack:
            for module in (jnp, jax.lax, jax.nn):
                for name in set(ops.__all__) & set(dir(module)):
                    stack.enter_context(mock.patch.object(module, name, getattr(ops, name)))
            self.assertAlmostEqual(jnp.cos(2), np.cos(2), delta=1e-7)
            for name, operator in support.OPERATORS.items():
                for mode, dtype in zip(operator.modes, ["f4", "f2"], strict=False):
                    xs = (support.in_domain(name, 3, dtype),) * operator.arity
                    fn = support.operator(name, mode)
                    jax.jit(lambda xs, fn=fn: jax.jvp(fn, xs, xs)).lower(xs)


@absltest.skipUnless(support.ON_CPU, "needs eight devices")
class ExplicitMeshTest(parameterized.TestCase):
    FUNCTIONS = (
        ("soc", lambda x: ops.cos(x, soc=CHIP)),
        ("two_operands", lambda x: ops.sincos_product(np.float32(1), x, soc=CHIP)[1]),
        ("blockwise", ops.blockwise(jnp.cos, tile_size=16)),
    )

    def placed(self, spec, shape=(8, 200)):
        mesh = jax.make_mesh((8,), ("rows",), (AxisType.Explicit,))
        self.enter_context(jax.set_mesh(mesh))
        values = np.linspace(0, 9, np.prod(shape), dtype=np.float32).reshape(shape)
        return jax.device_put(values, NamedSharding(mesh, spec))

    def assert_is_cosine(self, y, x):
        self.assertEqual(jax.typeof(y).sharding, jax.typeof(x).sharding)
        np.testing.assert_allclose(y, np.cos(np.asarray(x, float)), atol=2e-7)

    @parameterized.named_parameters(*FUNCTIONS)
    def test_a_sharded_array_is_sent_to_shard_map(self, fn):
        for shape in ((8, 200), (8,)):
            with self.assertRaisesRegex(ValueError, "shard_map"):
                fn(self.placed(P("rows"), shape))

    @parameterized.named_parameters(*FUNCTIONS)
    def test_a_replicated_array_stays_so(self, fn):
        x = self.placed(P())
        self.assert_is_cosine(fn(x), x)

    @parameterized.named_parameters(*FUNCTIONS)
    def test_a_sharded_batch_stays_so(self, fn):
        x = self.placed(P("rows", None))
        self.assert_is_cosine(jax.vmap(fn)(x), x)


if __name__ == "__main__":
    absltest.main()
