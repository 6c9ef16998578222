"""Planning and running Ascend's split of an array into blocks and tiles."""

from jax_ascend_ops._tiling.chips import Soc, resolve_soc
from jax_ascend_ops._tiling.planning import Block, Plan, plan
from jax_ascend_ops._tiling.running import run_operator
from jax_ascend_ops._tiling.user_functions import blockwise

__all__ = ["Block", "Plan", "Soc", "blockwise", "plan", "resolve_soc", "run_operator"]
