"""How an Ascend chip splits an elementwise operator into per-core blocks and tiles."""

from jax_ascend_ops._tiling import Block, Plan, Soc, plan

__all__ = ["Block", "Plan", "Soc", "plan"]
