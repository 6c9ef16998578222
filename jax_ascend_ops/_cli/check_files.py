"""Which of `check`'s files is which, and whether they belong together."""

import pathlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_ascend_ops import _table
from jax_ascend_ops._cli import array_files
from jax_ascend_ops._cli.array_files import ArrayFile
from jax_ascend_ops._core.definition import Operator
from jax_ascend_ops._testing.ascend_checker import golden

PADDING_BYTES = 32
_MOST_PADDING_BYTES = 512  # A device's allocations are aligned to this.
_NO_LABEL = "the kernel"

Paths = Sequence[pathlib.Path]


class Files(NamedTuple):
    """Open files, of each of which the first `size` elements are judged."""

    inputs: list[ArrayFile]
    outputs: list[ArrayFile]
    goldens: list[ArrayFile]
    size: int


def label_and_paths(op: str, paths: Paths, has_golden: bool) -> tuple[str, Paths]:
    """The operator's name and the files. Beside a golden file the name is free, and optional."""
    if not has_golden:
        try:
            _table.operator_named(op)
        except ValueError as error:
            raise ValueError(f"{error}; or judge any operator with --golden=FILE") from None
    elif pathlib.Path(op).suffix.lower() in array_files.SUFFIXES:
        return _NO_LABEL, [pathlib.Path(op), *paths]
    return op, paths


def _count_outputs(operator: Operator | None, paths: Paths, goldens: Paths) -> int:
    if operator is None:
        if len(paths) < len(goldens):
            raise ValueError(f"each --golden needs an output file, but got {len(paths)}")
        return len(goldens)
    names = [part.name for part in operator.results]
    if goldens and len(goldens) != len(names):
        raise ValueError(f"{operator.name} needs one --golden for {' and one for '.join(names)}")
    if len(paths) - len(names) not in (operator.arity, 0 if goldens else operator.arity):
        inputs = "one input file" if operator.arity == 1 else f"{operator.arity} input files"
        raise ValueError(
            f"{operator.name} needs {inputs}, then one output file for "
            f"{' and one for '.join(names)}, but got {len(paths)} in all"
        )
    return len(names)


def _check_dtype(reference: Operator, file: ArrayFile, declared: np.dtype | None) -> None:
    try:
        golden.check_dtype(reference, file.dtype)
    except ValueError as error:
        if declared is not None or not golden.is_integer(file.dtype):
            raise
        raise ValueError(
            f"{file.path} holds {file.dtype}; if those are the bits of a floating-point type, "
            f"such as bfloat16, name it with --dtype: {error}"
        ) from None


def _check_lengths(x: ArrayFile, y: ArrayFile, y_is_golden: bool) -> None:
    if x.size == y.size:
        return
    message = f"unequal lengths: {x.path} has {x.size} elements, {y.path} has {y.size}"
    short, long = sorted((x, y), key=lambda file: file.size)
    length, excess = (n * long.dtype.itemsize for n in (long.size, long.size - short.size))
    if length % PADDING_BYTES == 0 and excess < _MOST_PADDING_BYTES:
        message += (
            f"; {long.path} seems to be padded to a multiple of {PADDING_BYTES} bytes, and "
            f"--count={short.size} judges what comes before the padding"
        )
    elif y_is_golden and y.raw and y.size in (2 * x.size, 4 * x.size):
        message += f"; if {y.path} holds a wider type, save it as .npy, which records the type"
    raise ValueError(message)


def _check_shapes(x: ArrayFile, y: ArrayFile, counted: bool) -> None:
    """A flat array goes with any other. Under --count, one may have rows to spare."""
    axes = [[n for n in file.shape if n > 1] for file in (x, y)]
    if axes[0][counted:] != axes[1][counted:] and min(map(len, axes)) > 1:
        raise ValueError(f"unequal shapes: {x.path} is {x.shape}, {y.path} is {y.shape}")


def open_all(
    operator: Operator | None,
    paths: Paths,
    golden_paths: Paths,
    dtype: np.dtype | None,
    count: int | None,
) -> Files:
    """Opens the inputs and outputs in `paths`; a ValueError says what does not fit."""
    split = len(paths) - _count_outputs(operator, paths, golden_paths)
    # Beside golden files, inputs are only shown, so a .npy of any type will do.
    inputs = [array_files.open_array(path, dtype, bool(golden_paths)) for path in paths[:split]]
    outputs = [array_files.open_array(path, dtype) for path in paths[split:]]
    goldens = [array_files.open_array(path, dtype, True) for path in golden_paths]

    first, *others = outputs if goldens else inputs + outputs
    for y in others + goldens:
        alike = y in goldens and not any(golden.is_integer(file.dtype) for file in (first, y))
        if y.dtype != first.dtype and not alike:
            raise ValueError(
                f"unequal types: {first.path} holds {first.dtype}, {y.path} holds {y.dtype}"
            )
    if operator and not goldens:
        _check_dtype(operator, first, dtype)

    first, *others = files = inputs + outputs + goldens
    for y in others:
        if count is None:
            _check_lengths(first, y, y in goldens)
        _check_shapes(first, y, count is not None)
    for file in files:
        if count and file.size < count:
            raise ValueError(f"--count is {count}, but {file.path} has only {file.size} elements")
    return Files(inputs, outputs, goldens, count or first.size)
