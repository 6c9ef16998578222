"""mode="correctly_rounded" gives the one right result, however and wherever it is compiled."""

import functools
import json
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from jax_ascend_ops import _table
from jax_ascend_ops._arithmetic import rounding_tables
from jax_ascend_ops._core import modes
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import features
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import judge, ulp
from jax_ascend_ops._testing.sweeps import contract, inputs
from tests import support
from tools import emulator, generate_rounding

MODE = modes.ROUNDED
HARDEST = json.loads(generate_rounding.HARDEST.read_text())
SMALL_TYPES = [
    dtype
    for name in dir(jnp)
    if name.startswith(("float4_", "float8_")) and (dtype := np.dtype(getattr(jnp, name)))
]
OTHERS = "choose from 'high_precision', 'portable', 'high_performance'$"


def hardest(name):
    x = np.array([int(word, 16) for word in HARDEST[name].split()], np.uint32).view(np.float32)
    return np.concatenate([x, -x])


@functools.cache
def low_inputs():
    """Subnormal arguments, and the neighbourhoods in which results become subnormal or zero."""
    tiny = np.concatenate([np.arange(40), np.arange(-8, 9) + 2**23, np.arange(-8, 9) + 2**24])
    edges = np.array([126 * np.log(2), 150 * np.log(2), 126, 149, 150], np.float32)
    around = edges.view(np.int32)[:, None] + np.arange(-8, 9)
    words = np.concatenate([tiny, around.ravel(), np.linspace(0, 2**25, 500).astype(int)])
    spread = np.concatenate([np.linspace(9, 15, 500), np.linspace(85, 155, 500)])
    x = np.concatenate([words.astype(np.uint32).view(np.float32), spread.astype(np.float32)])
    return np.concatenate([x, -x])


def beside_poles(name):
    """Few floats lie there, so a fit is held by few near ties and is most likely to stray."""
    poles = np.float32([pole for pole in support.OPERATORS[name].poles if pole])
    return (
        (poles.view(np.int32)[:, None] - np.arange(2**12, dtype=np.int32)).view(np.float32).ravel()
    )


def assert_rounded(name, x, results):
    for part, y in zip(references.resolve(name), jax.tree.leaves(results), strict=True):
        exact = judge.exact_values(part, x)
        error = judge.errors(np.asarray(y), exact, allow_flush=False)
        if x.dtype.name.endswith("fnu"):  # A negative result is no number in an unsigned type.
            error = np.where(np.signbit(exact.high), ~np.isnan(ulp.widen(y)), error)
        if x.dtype.name.startswith("float4"):  # With no NaN, a cast gives -0 for one.
            error = np.where(np.isnan(exact.high), support.bit_patterns(y) != 8, error)
        np.testing.assert_array_equal(ulp.widen(x[error > 0.5]), [], "misrounded here")


class RoundingTest(parameterized.TestCase):
    @parameterized.parameters(*support.ROUNDABLE)
    def test_the_hardest_inputs_however_they_are_compiled(self, name):
        operator, hard = support.operator(name, MODE), hardest(name)
        x = np.concatenate([hard, low_inputs(), beside_poles(name)])
        assert_rounded(name, x, operator(x))
        # As few constants as these are folded, by an interpreter with arithmetic of its own.
        few = np.concatenate([hard[:40], low_inputs()[:: low_inputs().size // 23]])
        assert_rounded(name, few, jax.jit(lambda: operator(few))())
        # A neighbour must neither see more precision nor lend any.
        with jax.enable_x64(True):
            wide = jax.jit(
                lambda x: jax.tree.map(jnp.float64, operator((x * (1 + 2.0**-30)).astype("f4")))
            )(ulp.widen(hard))
        for got, y in zip(*map(jax.tree.leaves, (wide, operator(x))), strict=True):
            y = ulp.widen(y)[: hard.size]
            normal = (abs(y) > 2.0**-126) & (abs(hard) > 2.0**-126)
            np.testing.assert_array_equal(np.asarray(got)[normal], y[normal])

    @parameterized.parameters(*support.ROUNDABLE)
    def test_on_a_model_of_a_gpu(self, name):
        """It keeps subnormals, fuses what it likes, and has other bits in its NaN."""
        kernel = Kernel(support.OPERATORS[name], MODE)
        words = np.array([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800000, 0xFF800000], np.uint32)
        x = np.concatenate([hardest(name), low_inputs(), words.view(np.float32)])
        run = functools.partial(kernel.run, "accelerator", fused=features.HAS_FMA)
        program = emulator.Program(run, x.dtype)
        for fuse in emulator.compilers(8):
            assert_rounded(name, x, program(x, fuse))

    @parameterized.parameters(*support.ROUNDABLE)
    def test_every_float_of_8_bits_or_fewer(self, name):
        arrays = [inputs.every_value(dtype) for dtype in SMALL_TYPES]
        results = jax.jit(lambda arrays: list(map(support.operator(name, MODE), arrays)))(arrays)
        for x, y in zip(arrays, results, strict=True):
            with self.subTest(x.dtype.name):
                assert_rounded(name, x, y)

    def test_substitute_shares_a_reduction_and_keeps_the_rounding(self):
        def both(x, first):
            return jnp.where(first, jnp.sin(x), jnp.cos(x)), jnp.sin(x), jnp.cos(x)

        x = hardest("sincos")
        for fn in (both, lambda *arguments: both(*arguments)[:1]):
            cosine, *stored = ops.substitute(fn, mode=MODE)(x, np.zeros(x.size, bool))
            assert_rounded("cos", x, cosine)
            if stored:
                assert_rounded("sincos", x, stored)

    @parameterized.parameters(*support.ROUNDABLE)
    def test_in_a_chips_blocks_and_beside_a_derivative(self, name):
        x = np.resize(hardest(name), 3000)
        operator = support.operator(name, MODE, soc="Ascend310P1")
        assert_rounded(name, x, jax.jit(lambda x: jax.jvp(operator, (x,), (x,))[0])(x))

    def test_a_lost_patch_is_caught(self):
        name = "acos"
        x, kernel = hardest(name), contract.kernel_of(name, MODE, "cpu", written_out=True)
        with (
            mock.patch.dict(rounding_tables.PATCHES, clear=True),
            self.assertRaisesRegex(AssertionError, "misrounded"),
        ):
            assert_rounded(name, x, jax.jit(kernel)(x))

    @parameterized.parameters(
        ("exp", -100.0, 27),  # e^-100 is 26.55 times the smallest subnormal.
        ("exp2", -149.0, 1),
        ("exp2", -150.0, 0),  # A true tie.
        ("sinpi", 2.0**-149, 3),
        ("silu", 2.0**-149, 1),  # Just over a half.
        ("silu", -3 * 2.0**-149, 2**31 + 1),
    )
    def test_a_subnormal_result(self, name, x, word):
        y = support.operator(name, MODE)(np.float32(x))
        self.assertEqual(support.bit_patterns(y), word)

    @parameterized.parameters(*support.ROUNDABLE)
    def test_a_gpu_gets_nothing_that_it_would_round_in_its_own_way(self, name):
        text = support.exported_text(support.operator(name, MODE), "cuda", support.shaped(8))
        self.assertNotRegex(text, r"stablehlo\.(divide|sqrt) .*f32")
        self.assertNotRegex(text, r"stablehlo\.(while|case|if|rsqrt|exponential|log)|callback")


class RefusalTest(parameterized.TestCase):
    @parameterized.parameters(*support.ROUNDABLE)
    def test_wide_and_complex_types_and_a_tpu(self, name):
        operator = support.operator(name, MODE)
        for dtype in ["float64"] + ["complex64"] * (name in support.COMPLEX):
            with jax.enable_x64(True), self.assertRaisesRegex(ValueError, f"{dtype}.*{OTHERS}"):
                operator(np.ones(3, dtype))
        with self.assertRaisesRegex(ValueError, f"TPU.*{OTHERS}"):
            support.exported_text(operator, "tpu", support.shaped(8))

    @parameterized.parameters(
        *(n for n, op in _table.OPERATORS.items() if op.arity > 1 and not op.exact)
    )
    def test_two_arguments(self, name):
        with self.assertRaisesRegex(ValueError, f"{name}.*more than one argument; {OTHERS}"):
            support.operator(name, MODE)(np.float32(1), np.float32(2))

    @parameterized.parameters(*sorted({*support.ROUNDING} - {*support.ROUNDABLE}))
    def test_an_operator_without_such_a_kernel(self, name):
        with self.assertRaisesRegex(ValueError, f"{name}, which has no such kernel; {OTHERS}"):
            support.operator(name, MODE)(np.float32(1))

    def test_a_rotary_table(self):
        with self.assertRaisesRegex(ValueError, OTHERS):
            ops.rotary_table(np.arange(4), 8, mode=MODE)

    def test_substitute_replaces_what_it_can_and_lists_the_rest(self):
        def program(x, wide):
            return jnp.exp(x), jnp.arctan2(x, x), jnp.exp(wide), jnp.exp(x.astype("c8"))

        with jax.enable_x64(True):
            arguments = hardest("exp"), np.ones(3)
            replaced = ops.substitute(program, mode=MODE)
            results = replaced(*arguments)
            report = str(ops.substitutions(replaced, *arguments))
        assert_rounded("exp", arguments[0], results[0])
        for reason in ("offered in", "for float64 in", "for complex64 in"):
            self.assertIn(f"{reason} 'correctly_rounded'", report)


if __name__ == "__main__":
    absltest.main()
