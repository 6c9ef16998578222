"""The shape of what XLA's CPU backend compiles. Each test guards against one kind of slowdown."""

import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from benchmarks import cliffs, programs
from jax_ascend_ops._arithmetic import compiler
from jax_ascend_ops._core import lowering
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import features
from jax_ascend_ops._testing.sweeps import peers
from tests import support

MATRIX = support.shaped(512, 384)
MATRIX_BYTES = 512 * 384 * 4


def temporaries(program):
    return program.memory_analysis().temp_size_in_bytes


def kernel_sizes(program):
    """How many elements each copy of the float32 sine kernel runs on."""
    shapes = re.findall(r"= f32\[([\d,]*)\]\S* map\(", program.as_text())
    return [int(jnp.prod(jnp.array([int(n) for n in shape.split(",")]))) for shape in shapes]


@absltest.skipUnless(support.ON_CPU, "about the CPU backend")
class LoneCallTest(parameterized.TestCase):
    @parameterized.product(name=support.ALL, dtype=["bfloat16", "float32", "float64"])
    def test_one_loop_and_no_temporary(self, name, dtype):
        others = ["high_performance", "correctly_rounded"] if dtype == "float32" else []
        for mode in {"high_precision", *others}.intersection(support.OPERATORS[name].modes):
            with jax.enable_x64(dtype == "float64"):
                x = support.shaped(2**16, dtype=dtype)
                program = support.compile_program(support.operator(name, mode), x)
            self.assertLess(temporaries(program), 1024, mode)
            if dtype == "float64" and support.OPERATORS[name].above_zero:
                self.assertEqual(program.as_text().count(" conditional("), 1)
                continue
            loops = len(support.OPERATORS[name].results) if dtype == "bfloat16" else 1
            self.assertEqual(support.loop_count(program), loops, mode)

    @parameterized.parameters("cos", "sinh", "square")
    def test_complex(self, name):
        x = support.shaped(2**16, dtype=jnp.complex64)
        program = support.compile_program(support.operator(name), x)
        self.assertEqual((support.loop_count(program), temporaries(program)), (1, 0))


@absltest.skipUnless(support.ON_CPU, "about the CPU backend")
class NeighbourTest(parameterized.TestCase):
    def broadcast(self):
        return support.compile_program(
            lambda v, a: ops.sin(v)[None, :] * a, support.shaped(384), MATRIX
        )

    def test_not_recomputed_for_each_row_of_a_broadcast(self):
        (line,) = (
            line
            for line in support.entry_lines(self.broadcast())
            if "= f32[384]" in line and "fusion(" in line
        )
        self.assertNotIn("ROOT", line)

    def test_which_is_the_maps_doing(self):
        jax.clear_caches()
        self.addCleanup(jax.clear_caches)
        with mock.patch.object(lowering, "as_maps", Kernel.run):
            self.assertEqual(support.loop_count(self.broadcast()), 1)

    def test_not_recomputed_for_each_consumer(self):
        def program(a):
            y = ops.sin(a)
            return y, y * a, y.T + 1

        compiled = support.compile_program(program, MATRIX)
        self.assertLen(kernel_sizes(compiled), 1)
        self.assertLessEqual(temporaries(compiled), MATRIX_BYTES)

    @parameterized.product(
        name=["cos", "tanh", "asinh"], mode=support.MODES, reduce=[jnp.sum, jnp.max]
    )
    def test_not_split_ahead_of_a_reduction(self, name, mode, reduce):
        fn = support.operator(name, mode)
        program = support.compile_program(lambda a: reduce(fn(3 * a) * a, axis=1), MATRIX)
        self.assertLessEqual(support.loop_count(program), 3)
        self.assertLessEqual(temporaries(program), 1.1 * MATRIX_BYTES)

    @parameterized.named_parameters(
        ("concatenate", lambda f, a: jnp.concatenate([f(a), f(2 * a)], axis=1)),
        ("stack", lambda f, a: jnp.stack([f(a), f(2 * a)], axis=-1)),
        ("concatenated", lambda f, a: f(jnp.concatenate([a, 2 * a]))),
        ("slice", lambda f, a: f(a[:, ::2])),
        ("difference", lambda f, a: jnp.diff(f(a))),
        ("transpose", lambda f, a: f(a.T)),
        ("gather", lambda f, a: f(a[jnp.arange(512) * 7 % 512])),
        ("pad", lambda f, a: jnp.pad(f(a), 1)),
        ("chain", lambda f, a: f(f(a) / a)),
    )
    def test_as_few_loops_and_temporaries_as_jnp(self, pattern):
        ours, theirs = (
            support.compile_program(lambda a, f=f: pattern(f, a), MATRIX)
            for f in (ops.sin, jnp.sin)
        )
        self.assertLessEqual(support.loop_count(ours), support.loop_count(theirs))
        self.assertLessEqual(temporaries(ours), temporaries(theirs))

    @parameterized.parameters("rotary", "siren", "fourier_features", "log_cosh")
    def test_temporaries_of_a_whole_gradient(self, name):
        program, arguments = programs.PROGRAMS[name](0.25)
        ours, theirs = (
            support.compile_program(
                lambda *a, m=m: programs.gradient_of(program)(m, *a), *arguments
            )
            for m in (ops, jnp)
        )
        self.assertLessEqual(temporaries(ours), 1.5 * temporaries(theirs))


def unrolled_gradient(sin, steps):
    def energy(x, p):
        for _ in range(steps):
            p = p + 0.3 * sin(x)
            x = x + p
        return jnp.sum(x * p)

    return jax.grad(energy, (0, 1))


@absltest.skipUnless(support.ON_CPU, "about the CPU backend")
class LongProgramTest(parameterized.TestCase):
    def test_an_unrolled_gradient_has_no_more_kernels_than_jnp_has_sines(self):
        x = support.shaped(4096)
        ours, theirs = (
            support.compile_program(unrolled_gradient(m.sin, 12), x, x) for m in (ops, jnp)
        )
        self.assertBetween(
            len(kernel_sizes(ours)), 24, len(re.findall(r"sine\(", theirs.as_text()))
        )

    @absltest.skipUnless(features.KEEPS_BARRIERS, "it fuses through barriers")
    def test_an_unrolled_gradient_is_not_one_loop(self):
        program = functools.partial(cliffs.steps, 12, ops)
        compiled = support.compile_program(program, support.shaped(4096))
        self.assertGreaterEqual(support.loop_count(compiled), 12)
        self.assertLen(kernel_sizes(compiled), 24)

    @absltest.skipUnless(features.KEEPS_BARRIERS, "it fuses through barriers")
    def test_an_odd_number_of_short_rows_is_flattened(self):
        self.assertGreater(jax.device_count(), 1)  # Only the program's own devices count.
        program = support.compile_program(ops.cos, support.shaped(33333, 3))
        self.assertRegex(program.as_text(), r"f32\[99999\]\S* map\(")

    def test_short_rows_are_not_flattened_if_they_may_be_sharded(self):
        mesh = jax.sharding.Mesh(jax.devices()[:3], ("columns",))
        sharding = jax.NamedSharding(mesh, jax.P(None, "columns"))
        x = jax.ShapeDtypeStruct((33333, 3), jnp.float32, sharding=sharding)
        self.assertNotIn("99999", jax.jit(ops.cos).lower(x).as_text())
        self.assertNotIn("99999", support.exported_text(ops.cos, "cpu", support.shaped(33333, 3)))

    @parameterized.parameters(name for name, op in support.OPERATORS.items() if op.own_loop)
    def test_a_wrapped_long_kernel_runs_on_a_flat_array_of_its_own(self, name):
        def program(a, b):
            operands = [jnp.stack([a, b], axis=-1), jnp.stack([b, a], axis=-1)]
            return peers.peer(name)(*operands[: support.OPERATORS[name].arity]).sum()

        x = support.shaped(4096)
        text = support.compile_program(ops.stabilize(program), x, x).as_text()
        self.assertRegex(text, r"ROOT \S+ = f32\[8192\]\S* map\(")

    def test_a_call_adds_a_few_operations_to_its_loop(self):
        """From some thousands of operations on, XLA no longer vectorises a loop."""
        program = support.compile_program(lambda x: ops.sin(ops.sin(ops.sin(x))), MATRIX)
        self.assertLess(program.as_text().count("[512,384]"), 40)

    def test_a_large_constant_is_not_folded(self):
        table = np.arange(2000, dtype=np.float32)
        program = support.compile_program(lambda y: y + ops.sin(2 * jnp.asarray(table)), table)
        self.assertEqual(kernel_sizes(program), [2000])

    def test_equal_calls_are_merged(self):
        program = support.compile_program(lambda a: ops.sin(a) * a + ops.sin(a), MATRIX)
        self.assertLen(kernel_sizes(program), 1)


class ExplicitMeshTest(absltest.TestCase):
    """JAX checks these arrays' types at each reshape and update that our lowering adds."""

    def test_an_array_with_an_explicit_axis_on_one_device_keeps_its_shape(self):
        mesh = jax.make_mesh((1,), ("columns",), axis_types=(jax.sharding.AxisType.Explicit,))
        sharding = jax.NamedSharding(mesh, jax.P(None, "columns"))
        for fn, shape, dtype in [
            (ops.cos, (33333, 3), np.float32),
            (ops.lgamma, (2, 2), np.float64),
            (ops.substitute(jax.lax.lgamma), (64, 32), np.float32),
            (ops.substitute(lambda x: jnp.sin(x).sum(1)), (64, 256), np.float32),
            (ops.substitute(lambda x: jnp.sin(x).sum(1)), (256, 32), np.float32),
            (ops.substitute(lambda x: jnp.sin(x).sum(0)), (4096, 2048), np.float32),
        ]:
            with jax.enable_x64(dtype == np.float64), jax.set_mesh(mesh):
                x = np.full(shape, 2.5, dtype)
                got = jax.jit(fn)(jax.device_put(x, sharding)), jax.jit(fn)(x)
                replicated = jax.device_put(x, jax.NamedSharding(mesh, jax.P()))
            with jax.enable_x64(dtype == np.float64):
                for y in (*got, jax.jit(fn)(replicated)):
                    np.testing.assert_allclose(y, jax.jit(fn)(x), rtol=1e-4)

    def test_blocks_of_an_array_that_is_replicated_over_a_mesh(self):
        mesh = jax.make_mesh((2,), ("copies",), axis_types=(jax.sharding.AxisType.Explicit,))
        x = np.linspace(0, 9, 25_000, dtype=np.float32)
        fn = jax.jit(functools.partial(ops.sincos, soc="Ascend910B1"))
        with jax.set_mesh(mesh):
            within = fn(x)
        for got in within, fn(jax.device_put(x, jax.NamedSharding(mesh, jax.P()))):
            np.testing.assert_allclose(got, [np.sin(x), np.cos(x)], atol=2e-7)


class SimplifierTest(absltest.TestCase):
    def test_opaque_keeps_a_rounding(self):
        rounded = jax.jit(lambda x: compiler.opaque(x + 2.0**23) - 2.0**23)(jnp.float32(2.75))
        self.assertEqual(rounded, 3)


if __name__ == "__main__":
    absltest.main()
