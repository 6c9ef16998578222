"""The shape of what XLA's CPU backend compiles. Each test guards against one kind of slowdown."""

import re
from unittest import mock

import jax
import jax.numpy as jnp
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from benchmarks import programs
from jax_ascend_ops._arithmetic import compiler
from tests import support

MATRIX = support.shaped(512, 384)
MATRIX_BYTES = 512 * 384 * 4


def temporaries(program):
    return program.memory_analysis().temp_size_in_bytes


def kernel_sizes(program):
    """How many elements each copy of the float32 sine kernel runs on."""
    shapes = re.findall(r"= f64\[([\d,]*)\]\S* convert\(", program.as_text())
    return [int(jnp.prod(jnp.array([int(n) for n in shape.split(",")]))) for shape in shapes]


@absltest.skipUnless(support.ON_CPU, "about the CPU backend")
class LoneCallTest(parameterized.TestCase):
    @parameterized.product(name=support.ALL, dtype=["bfloat16", "float32", "float64"])
    def test_one_loop_and_no_temporary(self, name, dtype):
        for mode in support.MODES if dtype == "float32" else support.MODES[:1]:
            with jax.enable_x64(dtype == "float64"):
                x = support.shaped(2**16, dtype=dtype)
                program = support.compile_program(support.operator(name, mode), x)
            self.assertLess(temporaries(program), 1024, mode)
            loops = 2 if (name, dtype) == ("sincos", "bfloat16") else 1
            self.assertEqual(support.loop_count(program), loops, mode)

    def test_sincos_reduces_once(self):
        self.assertLen(kernel_sizes(support.compile_program(ops.sincos, MATRIX)), 1)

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

    def test_which_is_the_seals_doing(self):
        jax.clear_caches()
        self.addCleanup(jax.clear_caches)
        with mock.patch.object(compiler, "sealed", lambda x: x):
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


class SimplifierTest(absltest.TestCase):
    def test_opaque_keeps_a_rounding(self):
        rounded = jax.jit(lambda x: compiler.opaque(x + 2.0**23) - 2.0**23)(jnp.float32(2.75))
        self.assertEqual(rounded, 3)


if __name__ == "__main__":
    absltest.main()
