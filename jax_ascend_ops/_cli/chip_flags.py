"""The flags that describe a chip, which `plan` and `check` share."""

import argparse
import dataclasses

from jax_ascend_ops._tiling.chips import Soc, resolve_soc
from jax_ascend_ops._tiling.planning import Plan

DEFAULT = "Ascend910B1"


def add_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    add = parser.add_argument
    add("--soc", help=f"{purpose}; any label, with both --cores and --buffer-bytes")
    add("--cores", type=int, help="replaces the chip's number of vector cores")
    add("--buffer-bytes", type=int, help="replaces the size of the chip's buffer")
    add("--scratch-bytes", type=int, help="for hyperbolic operators (half of the buffer)")


def given(args: argparse.Namespace) -> bool:
    return any(v is not None for v in (args.soc, args.cores, args.buffer_bytes, args.scratch_bytes))


def chip(args: argparse.Namespace) -> Soc:
    figures = {"cores": args.cores, "buffer_bytes": args.buffer_bytes}
    changes = {field: value for field, value in figures.items() if value is not None}
    if changes == figures:
        return Soc(args.soc or "custom", **changes)
    return dataclasses.replace(resolve_soc(DEFAULT if args.soc is None else args.soc), **changes)


def notes(args: argparse.Namespace, plan: Plan) -> list[str]:
    """Says so if the plan uses fewer cores than --cores names, as it may for a short array."""
    if args.cores is None or len(plan.blocks) == args.cores:
        return []
    return [
        f"--cores is {args.cores}, but this scheme gives {plan.size:,} elements to only "
        f"{len(plan.blocks)} of them."
    ]
