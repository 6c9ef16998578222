"""How an Ascend chip splits an elementwise operator into per-core blocks and tiles."""

from jax.typing import DTypeLike

from jax_ascend_ops._table import operator_named
from jax_ascend_ops._tiling import planning
from jax_ascend_ops._tiling.chips import Soc, resolve_soc
from jax_ascend_ops._tiling.counts import as_count
from jax_ascend_ops._tiling.planning import Block, Plan

__all__ = ["Block", "Plan", "Soc", "plan"]


def plan(
    op: str, size: int, dtype: DTypeLike, soc: str | Soc, *, scratch_bytes: int | None = None
) -> Plan:
    """Splits an operator's input into per-core blocks, and those into tiles.

    Args:
      op: An operator's name, such as "cos".
      size: The number of elements. With 0, the plan has no blocks.
      dtype: The input's dtype. It is promoted as the operator would promote it.
      soc: A chip's name in any letter case, or a `Soc`.
      scratch_bytes: For cosh and the other hyperbolic operators, how much of the chip's
        buffer is lent as scratch space; half of it by default.

    Raises:
      ValueError: For an unknown operator or chip, a negative size, a buffer too small for one
        tile, or a count that overflows one of Ascend's fields.
      TypeError: For a dtype that the operator does not take, or a count that is no integer.
    """
    operator = operator_named(op)
    size = as_count("size", size, least=0)
    promoted, chip = operator.result_dtype(dtype), resolve_soc(soc)
    scheme = operator.scheme if scratch_bytes is None else operator.scheme.lent(scratch_bytes)
    return planning.plan(op, scheme, size, promoted, chip)
