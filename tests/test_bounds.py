"""The package's table of bounds, which the docs and the command use, is the contract's."""

import itertools

import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

from jax_ascend_ops import _table
from jax_ascend_ops._core import modes
from tests import bounds

REAL = (jnp.float8_e4m3fn, jnp.bfloat16, np.float16, np.float32, np.float64)
COMPLEX = (np.complex64, np.complex128)


class BoundsTest(parameterized.TestCase):
    @parameterized.parameters(*_table.OPERATORS)
    def test_the_package_states_the_literal_bounds(self, name):
        operator = _table.OPERATORS[name]
        dtypes = REAL + COMPLEX if operator.takes_complex else REAL
        for dtype, platform in itertools.product(dtypes, ["cpu", "gpu", "tpu", "accelerator"]):
            for mode in operator.modes_for(dtype):
                case = mode, dtype, platform
                self.assertEqual(operator.bound(*case), bounds.bound(name, *case), case)
        self.assertEqual(operator.cancels, bounds.CANCELS.get(name))
        self.assertEqual(modes.CANCELLATION_FLOOR, bounds.FLOOR)
        for mode in operator.modes:
            self.assertEqual(operator.limit(mode), bounds.limit(name, mode), mode)
            self.assertEqual(modes.derivative_bound(mode), bounds.derivative_bound(mode), mode)
