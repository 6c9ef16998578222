"""All that the generator knows of the wrappers' private modules."""

import contextlib
from unittest import mock

from jax_ascend_ops._core import sums
from jax_ascend_ops._programs.ir import blocks, positions, stretches
from jax_ascend_ops._programs.reproducible import dots
from jax_ascend_ops._programs.stabilize import catalog
from jax_ascend_ops._programs.substitute.cpu import draws, loops

# For each operator, the text and the variables of each formula that it replaces.
FORMULAS = {}
for formula in catalog.FORMULAS:
    FORMULAS.setdefault(formula.name, []).append((formula.rule.written, formula.variables))


@contextlib.contextmanager
def lowered_thresholds():
    """Makes arrays of a few dozen elements take the paths of large ones."""
    with (
        mock.patch.multiple(blocks, BLOCK=56),
        mock.patch.multiple(stretches, FEWEST_BLOCKS=1, SHORTEST_ROW=8),
        mock.patch.multiple(positions, SHORTEST_ROW=3, SMALLEST=4),
        mock.patch.multiple(draws, SMALLEST=4),
        mock.patch.multiple(loops, SMALLEST_CUT=16),
        mock.patch.multiple(sums, _SMALLEST=16, _LONG=4),
        mock.patch.multiple(dots, _SMALL=64, _TILE=256, _NARROWEST=2),
    ):
        yield
