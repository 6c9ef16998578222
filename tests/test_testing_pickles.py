"""Pickles that name a public class by its module in version 0.1.0 still load."""

import pickle

from absl.testing import parameterized

from jax_ascend_ops import testing


class PickleTest(parameterized.TestCase):
    @parameterized.parameters(
        ("cann", "CannResult"), ("references", "Reference"), ("tally", "SweepResult")
    )
    def test_a_class_is_found_where_it_was_released(self, module, name):
        pickled = f"cjax_ascend_ops._testing.{module}\n{name}\n.".encode()
        self.assertIs(pickle.loads(pickled), getattr(testing, name))
