"""Operands of 16 bits or fewer: short formulas and tables round correctly, on any device."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from jax_ascend_ops._arithmetic import narrow_tables
from jax_ascend_ops._core import modes, narrow
from jax_ascend_ops._core.dispatch import Kernel
from jax_ascend_ops._jax import features
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.references import judge
from jax_ascend_ops._testing.sweeps import contract, inputs
from tests import support
from tools import emulator, generate_narrow

DTYPES = ["bfloat16", "float16"]
SHORT = generate_narrow.declared()


def misrounded(name, mode, x, results):
    """The arguments at which any result is not the correctly rounded one."""
    flush = contract.allowances_for(name, mode, x.dtype).allow_flush
    errors = [
        judge.errors(np.asarray(y), judge.exact_values(part, x), flush)
        for part, y in zip(references.resolve(name), jax.tree.leaves(results), strict=True)
    ]
    return x[np.max(errors, axis=0) > 0.5]


def misrounded_on_a_model(name, mode, dtype):
    """The same for a device that keeps subnormals, fuses what it likes, and divides roughly."""
    kernel, x = Kernel(support.OPERATORS[name], mode), inputs.every_value(dtype)
    short, outcomes = (name, dtype) in SHORT, {}
    for platform in ("accelerator", "cpu") if short else ("accelerator",):
        run = functools.partial(kernel.run_quickly, platform, fused=features.HAS_FMA)
        program = emulator.Program(run, x.dtype)
        for error in emulator.DIVISION_ERRORS if program.divides and platform != "cpu" else [0]:
            for fuse in emulator.compilers(8 if short else 2):
                results = program(x, fuse, division_error=error)
                outcomes[np.array(results).tobytes()] = results
    return np.concatenate([misrounded(name, mode, x, each) for each in outcomes.values()])


class RoundingTest(parameterized.TestCase):
    @parameterized.product(name=support.ROUNDING, dtype=DTYPES)
    def test_on_a_model_of_any_device(self, name, dtype):
        strictest = modes.ROUNDED if name in support.ROUNDABLE else modes.DEFAULT_MODE
        self.assertEmpty(misrounded_on_a_model(name, strictest, dtype))
        if (name, dtype) in SHORT and SHORT[name, dtype].flushes:
            self.assertEmpty(misrounded_on_a_model(name, modes.DEFAULT_MODE, dtype))

    @parameterized.parameters(*narrow_tables.PATCHES)
    def test_a_lost_patch_is_caught(self, name, dtype):
        with mock.patch.dict(narrow_tables.PATCHES, clear=True):
            self.assertNotEmpty(misrounded_on_a_model(name, modes.DEFAULT_MODE, dtype))

    def test_just_the_declared_formulas_have_coefficients(self):
        lengths = {key: len(terms) for key, terms in narrow_tables.COEFFICIENTS.items()}
        self.assertEqual(lengths, {key: short.terms for key, short in SHORT.items()})

    @parameterized.parameters(*DTYPES, "float8_e4m3fn")
    def test_every_operator_in_one_program_keeps_its_own_table(self, dtype):
        """XLA compiles loops that differ only in a large constant as if they were one."""
        x = inputs.every_value(dtype)
        program = jax.jit(lambda x: {name: support.operator(name)(x) for name in support.ROUNDING})
        for name, results in program(x).items():
            self.assertEmpty(misrounded(name, modes.DEFAULT_MODE, x, results), name)

    def test_tables_that_differ_in_one_entry_have_different_digests(self):
        table = np.arange(2**16, dtype=np.uint16)
        self.assertNotEqual(narrow.digest(table), narrow.digest(np.where(table == 7, 8, table)))


class ProgramTest(parameterized.TestCase):
    @parameterized.product(name=support.ROUNDING, dtype=DTYPES)
    def test_a_value_and_its_slope_need_no_float64(self, name, dtype):
        def both(x):
            return jax.jvp(support.operator(name), (x,), (x,))

        text = jax.jit(both).lower(support.shaped(8, dtype=dtype)).as_text()
        self.assertNotIn("f64>", text)

    def test_many_calls_share_one_table(self):
        def size(calls):
            def chain(x):
                return functools.reduce(lambda x, _: support.operator("gelu")(x), range(calls), x)

            return len(jax.jit(chain).lower(support.shaped(8, dtype=jnp.bfloat16)).as_text())

        self.assertLess(size(20), 1.5 * size(1))


if __name__ == "__main__":
    absltest.main()
