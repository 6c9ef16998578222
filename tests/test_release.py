"""A short check of what differs between releases of jax. `make releases` runs it on each of them.

It imports only what tools/check_releases.py installs.
"""

import importlib
import importlib.util
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized
from jax.extend.mlir.dialects import stablehlo
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_ascend_ops as ops
from jax_ascend_ops import testing
from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._jax import features
from jax_ascend_ops._testing.sweeps import contract
from tests import bounds

COLLECTIVE = re.compile("all-reduce|all-gather|all-to-all|collective-|reduce-scatter")
X = np.linspace(0.01, 80, 4096, dtype=np.float32)


def assert_within_bound(fn, name, mode="high_precision", x=X):
    bound = bounds.bound(name, mode, x.dtype, jax.default_backend())
    testing.assert_ulp(fn, name, x, max_ulp=bound)


def exported(fn, *args, **options):
    """The exported program, read back from its bytes if JAX has the package that writes them."""
    program = jax.export.export(jax.jit(fn), **options)(*args)
    if importlib.util.find_spec("flatbuffers"):
        return jax.export.deserialize(program.serialize())
    return program


def mixture(x):
    """Kernels of one and two operands, and of one and two results."""
    sine, cosine = ops.sincos(x)
    return ops.atan2(sine, 1 + ops.exp(cosine))


class ReleaseTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("cos", "cos", "high_precision", "float32"),
        ("portable_sincos", "sincos", "portable", "float32"),
        ("rounded_log", "log", "correctly_rounded", "float32"),
        ("fast_exp", "exp", "high_performance", "float32"),
        ("narrow_tanh", "tanh", "high_precision", "bfloat16"),
    )
    def test_values_of(self, name, mode, dtype):
        assert_within_bound(lambda x: getattr(ops, name)(x, mode=mode), name, mode, X.astype(dtype))

    @parameterized.named_parameters(
        ("log_of_exp", lambda a: jnp.log(jnp.exp(a))),
        ("log_of_broadcast", lambda a: jnp.log(jnp.broadcast_to(jnp.exp(a), (2, 4)))),
        ("log2_of_exp2", lambda a: jnp.log2(jnp.exp2(a))),
        ("log_of_power", lambda a: jnp.log(a**a)),
        ("power_of_exp", lambda a: jnp.exp(a) ** (1 / a)),
        ("product", lambda a: jnp.exp(a) * jnp.exp(1 - a)),
        ("quotient", lambda a: jnp.exp(a) / jnp.exp(a - 1)),
    )
    def test_substitute_overflows_only_where_jit_does(self, fn):
        a = np.float32([1, 2, 200, 300])
        expected = jax.jit(fn)(a)
        np.testing.assert_allclose(ops.substitute(fn)(a), expected, rtol=1e-6)
        self.assertEqual(bool(ops.substitutions(fn, a).left), np.isfinite(expected).all())

    def test_gradient(self):
        slope = jax.grad(lambda x: ops.sin(x).sum())(X)
        np.testing.assert_allclose(slope, np.cos(X.astype(np.float64)), rtol=2e-7)

    def test_substitute(self):
        def program(x):
            return jax.lax.map(jax.checkpoint(jnp.sin), x.reshape(4, -1)).ravel()

        self.assertIn("ascend_kernel", str(jax.make_jaxpr(ops.substitute(program))(X)))
        assert_within_bound(ops.substitute(program), "sin")

    @parameterized.named_parameters(("default", "high_precision"), ("portable", "portable"))
    def test_export(self, mode):
        program = exported(lambda x: ops.cos(x, mode=mode), X)
        assert_within_bound(program.call, "cos", mode)

    def test_export_for_cuda(self):
        program = exported(ops.cos, X, platforms=["cuda"])
        self.assertNotIn("stablehlo.cosine", program.mlir_module())

    def test_an_export_is_fused_if_it_can_be(self):
        text = exported(ops.cos, X, platforms=["cuda"]).mlir_module()
        self.assertEqual("stablehlo.fma" in text, features.EXPORTS_FMA)

    def assert_stays_sharded(self, fn):
        sharding = NamedSharding(Mesh(jax.devices("cpu"), ("chips",)), P("chips"))
        self.assertGreater(sharding.num_devices, 1)
        x = jax.device_put(X, sharding)
        program = jax.jit(fn).lower(x).compile()
        self.assertEmpty(COLLECTIVE.findall(program.as_text()))
        self.assertTrue(program(x).sharding.is_equivalent_to(sharding, 1))
        wide = X.astype(np.float64)
        wanted = np.arctan2(np.sin(wide), 1 + np.exp(np.cos(wide)))
        np.testing.assert_allclose(program(x), wanted, rtol=1e-6)

    def test_sharded_input(self):
        self.assert_stays_sharded(mixture)

    def test_sharded_input_to_an_export_for_one_device(self):
        program = exported(mixture, X, platforms=["cpu"])
        self.assertEqual(program.nr_devices, 1)
        self.assert_stays_sharded(program.call)


class AbortTest(parameterized.TestCase):
    """Programs on which an older XLA ends the process, unless they are lowered with care."""

    def test_a_reverse_after_a_kernel(self):
        x = np.linspace(0, 1, 100, dtype=np.float32)
        got = jax.jit(lambda x: (ops.sin(x)[::-1], ops.atan2(x[:8], 2.0)[::-1]))(x)
        np.testing.assert_allclose(got[0], np.sin(x)[::-1], 2e-7)
        np.testing.assert_allclose(got[1], np.arctan2(x[:8], 2)[::-1], 2e-7)

    @parameterized.parameters(("float16", (8,)), ("float64", ()))
    def test_a_table_in_a_small_loop(self, dtype, shape):
        with jax.enable_x64(dtype == "float64"):
            loop = jax.jit(lambda x: jax.lax.fori_loop(0, 2, lambda _, y: ops.sin(y), x))
            got = loop(np.ones(shape, dtype))
        np.testing.assert_allclose(got, np.sin(np.sin(1)), 2 * np.finfo(dtype).eps)


class WithoutMapTest(parameterized.TestCase):
    """A future jax may lack the deprecated `stablehlo.map`."""

    def setUp(self):
        super().setUp()
        self.addCleanup(jax.clear_caches)
        self.addCleanup(importlib.reload, features)
        self.enter_context(mock.patch.dict(vars(stablehlo)))
        vars(stablehlo).pop("MapOp", None)
        importlib.reload(features)
        jax.clear_caches()

    def test_kernels_are_written_out_and_keep_their_bounds(self):
        assert_within_bound(ops.sincos, "sincos")
        assert_within_bound(jax.vmap(jax.grad(lambda x: ops.sin(x))), "cos")
        self.assertNotIn("stablehlo.map", exported(mixture, X, platforms=["cuda"]).mlir_module())

    @parameterized.parameters("float32", "float16")
    def test_a_result_is_rounded_before_its_consumer_reads_it(self, dtype):
        """A GPU drops a pair of casts, and a CPU does not, so the program's text is read too."""

        def exp(x):
            return ops.exp(x, mode="high_performance")

        x = (X / 40).astype(dtype)
        rest = jax.jit(lambda x, y: exp(x).astype(np.float32) - y)(x, exp(x).astype(np.float32))
        np.testing.assert_array_equal(rest, 0)
        kernel = jax.make_jaxpr(contract.kernel_of("exp", "high_performance", "accelerator"))(x)
        hiding = [eqn.primitive for eqn in jax.make_jaxpr(compiler.opaque)(x).eqns]
        self.assertEqual([eqn.primitive for eqn in kernel.eqns[-len(hiding) :]], hiding)
