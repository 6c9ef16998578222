"""Write a kernel's input files and their correctly rounded golden values."""

import argparse
import contextlib
import math
import os
import pathlib
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._cli import array_files, dtypes, shapes, signals, terminal
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._testing.ascend_checker import chosen_cases, golden, recipe

_HEADER_BYTES = 4096  # More than any .npy header of ours.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("op", help=f"one of {', '.join(_table.OPERATORS)}")
    add("shape", type=shapes.parse, help=shapes.HELP)
    add("--dtype", default="float32", help="such as float, half or bfloat16 (default: float32)")
    add("--out", type=pathlib.Path, required=True, metavar="DIR", help="the folder to write in")
    add("--format", choices=("bin", "npy"), default="bin", help="default: raw little-endian bin")
    add("--seed", type=int, default=0, metavar="N", help="the same seed gives the same files")
    add("--recipe-only", action="store_true", help="leave out special values and hard cases")
    add("--force", action="store_true", help="replace files that exist")


def _stems(operator: Operator) -> list[str]:
    inputs = [f"input_{i + 1}" for i in range(operator.arity)] if operator.arity > 1 else ["input"]
    return inputs + ([f"golden_{part.name}" for part in operator.parts] or ["golden"])


def _check_vacant(paths: list[pathlib.Path], force: bool) -> None:
    for path in paths:
        if path.is_dir():
            raise ValueError(f"{path} is a folder; choose another --out")
        if os.path.lexists(path) and not force:
            raise ValueError(f"{path} exists; choose another --out, or replace it with --force")


def _check_room(folder: pathlib.Path, needed: int) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"--out must name a folder, but {nearest} is a file")
    if needed > (free := shutil.disk_usage(nearest).free):
        raise ValueError(f"the files need {needed:,} bytes, but {nearest} has only {free:,} free")


@contextlib.contextmanager
def _staged(paths: list[pathlib.Path], force: bool) -> Iterator[list[BinaryIO]]:
    """Open files that take the names in `paths` only when all of them are complete."""
    with contextlib.ExitStack() as stack:
        with signals.held():
            stage = tempfile.TemporaryDirectory(prefix=".unfinished-", dir=paths[0].parent)
            stack.enter_context(signals.tidying(stage.cleanup))
        drafts = [pathlib.Path(stage.name, path.name) for path in paths]
        files = contextlib.ExitStack()
        with signals.tidying(files.close):
            yield [files.enter_context(draft.open("wb")) for draft in drafts]
        _check_vacant(paths, force)  # Again, since the work may have taken minutes.
        with signals.held():
            for draft, path in zip(drafts, paths, strict=True):
                draft.replace(path)


def _next_step(operator: Operator, inputs: list[pathlib.Path], dtype: np.dtype) -> str:
    stems = [f"output_{part.name}" for part in operator.parts] or ["output"]
    files = [*inputs, *(inputs[0].with_stem(stem) for stem in stems)]
    words = [terminal.PROGRAM, "check", operator.name, *map(str, files), f"--dtype={dtype}"]
    return shlex.join(words)


def main(args: argparse.Namespace) -> int:
    operator = _table.operator_named(args.op)
    dtype = dtypes.named(args.dtype, dtypes.FLOATS + dtypes.INTEGERS)
    golden.check_dtype(operator, dtype)
    if args.seed < 0:
        raise ValueError(f"--seed must be zero or more, not {args.seed}")
    terminal.require_tools()
    size, folder = math.prod(args.shape), pathlib.Path(os.path.expanduser(args.out))
    paths = [folder / f"{stem}.{args.format}" for stem in _stems(operator)]
    _check_room(folder, len(paths) * (size * dtype.itemsize + _HEADER_BYTES))
    _check_vacant(paths, args.force)
    folder.mkdir(parents=True, exist_ok=True)

    # CANN's recipe keeps at least three quarters of the elements.
    chosen = chosen_cases.cases(operator, dtype, 0 if args.recipe_only else size // 4)
    with _staged(paths, args.force) as files, terminal.progress(args.op, size) as bar:
        if args.format == "npy":
            for file in files:
                array_files.write_npy_header(file, dtype, args.shape)
        for operands in recipe.pieces(operator, dtype, size, args.seed, chosen):
            arrays = [*operands, *golden.values(operator, *operands)]
            for file, array in zip(files, arrays, strict=True):
                array_files.write_piece(file, array)
            bar.update(operands[0].size)

    lines = [f"{operator.name} of {shapes.spell(args.shape)} {dtype}, seed {args.seed}"]
    lines += [f"wrote {path}" for path in paths]
    if count := chosen.shape[1]:
        lines.append(f"the first {count:,} elements are special values and hard cases")
    if size:
        lines += ["to judge a dump:", f"  {_next_step(operator, paths[: operator.arity], dtype)}"]
    print("\n".join(map(terminal.printable, lines)))
    return 0
