"""Reads and writes dumped arrays a piece at a time."""

import dataclasses
import io
import math
import pathlib
import textwrap
import warnings
import zipfile
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

SUFFIXES = (".npy", ".bin")
_ZIP_PREFIX = b"PK\3\4"
_MOST_HEADER_BYTES = 1 << 14  # NumPy accepts no header that is longer.
_MOST_MAPPED_BYTES = 1 << 24
_LONGEST_AXIS = 2**63 - 1


@dataclasses.dataclass(frozen=True)
class ArrayFile:
    """An array on disk, `stored` as bytes or integers if NumPy lacks its `dtype`."""

    path: pathlib.Path
    dtype: np.dtype
    stored: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    fortran_order: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def raw(self) -> bool:
        return self.offset == 0

    def read(self, start: int, stop: int) -> np.ndarray:
        """Elements `start` to `stop`, counted in row-major order whatever the layout."""
        if self.fortran_order:
            piece = self._gather(self._column_major(np.arange(start, stop)))
        else:
            piece = np.array(self._map(start, stop))
        return (piece if self.stored.isnative else piece.byteswap()).view(self.dtype)

    def _map(self, start: int, stop: int) -> np.ndarray:
        """Stored elements `start` to `stop`. Their pages are given back when the map is dropped."""
        offset = self.offset + start * self.stored.itemsize
        return np.memmap(self.path, self.stored, "r", offset, (stop - start,))

    def _column_major(self, indices: np.ndarray) -> np.ndarray:
        """Where the elements with these row-major indices are stored."""
        shape = [n for n in self.shape if n > 1] or [1]
        return np.ravel_multi_index(np.unravel_index(indices, shape), shape, order="F")  # type: ignore[return-value]

    def _gather(self, places: np.ndarray) -> np.ndarray:
        """Stored elements from anywhere in the file, read through one small map at a time."""
        piece = np.empty(places.size, self.stored)
        windows = places // (_MOST_MAPPED_BYTES // self.stored.itemsize)
        order = np.argsort(windows, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(windows[order])) + 1):
            near = places[group]
            low, high = int(near.min()), int(near.max())
            piece[group] = self._map(low, high + 1)[near - low]
        return piece


def _open_raw(path: pathlib.Path, length: int, dtype: np.dtype | None) -> ArrayFile:
    with path.open("rb") as file:
        start = file.read(len(npy.MAGIC_PREFIX))
    if start == npy.MAGIC_PREFIX:
        raise ValueError(f"{path} has a .npy header; rename it to end in .npy")
    if start.startswith(_ZIP_PREFIX) and zipfile.is_zipfile(path):
        raise ValueError(
            f"{path} is a zip archive, such as torch.save and np.savez write, not raw data; "
            "save the array with np.save or its tofile method"
        )
    if dtype is None:
        raise ValueError(f"{path} is raw data, so it needs --dtype")
    if length % dtype.itemsize:
        raise ValueError(f"{path} is truncated: {length} bytes is not a whole number of {dtype}")
    return ArrayFile(path, dtype, np.dtype(f"<u{dtype.itemsize}"), (length // dtype.itemsize,))


def _meaning(
    path: pathlib.Path, stored: np.dtype, named: np.dtype | None, any_type: bool
) -> np.dtype:
    """The type of a .npy's elements: its own, or the named float whose bits it holds."""
    if stored.kind not in "fiuV" or stored.names or stored.shape or not 0 < stored.itemsize <= 8:
        raise ValueError(f"{path} holds {stored}; only real floats and integers can be judged")
    may_be_bits = named is not None and named.kind not in "iu" and stored.kind != "f"
    if named is not None and may_be_bits and named.itemsize == stored.itemsize:
        return named
    if stored.kind == "V" or (may_be_bits and not any_type):
        raise ValueError(
            f"{path} holds {stored}; if those are the bits of a floating-point type, such as "
            f"bfloat16, name one of {stored.itemsize} bytes with --dtype"
        )
    if named is not None and named.name != stored.name and not any_type:
        raise ValueError(f"{path} holds {stored.name}, but --dtype is {named}")
    return np.dtype(stored.name)


def _parse_header(start: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the layout is column-major, and the stored type."""
    if (version := npy.read_magic(start)) not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"its version is {version[0]}.{version[1]}, not 1.0, 2.0 or 3.0")
    # Version 3 differs from 2 only in how it encodes the names of fields.
    read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        shape, fortran_order, stored = read(start)
    if any(isinstance(n, bool) or not 0 <= n <= _LONGEST_AXIS for n in shape):
        raise ValueError(f"its header gives the impossible shape {shape}")
    if math.prod(shape) > _LONGEST_AXIS:
        raise ValueError(f"its header gives the shape {shape}, which no file can hold")
    return shape, fortran_order, stored


def _open_npy(path: pathlib.Path, length: int, dtype: np.dtype | None, any_type: bool) -> ArrayFile:
    with path.open("rb") as file:
        start = io.BytesIO(file.read(_MOST_HEADER_BYTES))
    try:
        shape, fortran_order, stored = _parse_header(start)
    except Exception as error:  # NumPy evaluates the header, which can fail in almost any way.
        if "'<f1'" in str(error):
            raise ValueError(
                f"{path} holds float8_e5m2, which NumPy writes but cannot read; "
                "save its .view(np.uint8), and pass --dtype=float8_e5m2"
            ) from None
        cause = textwrap.shorten(str(error), 200) or type(error).__name__
        raise ValueError(f"{path} is truncated, or is not a .npy of numbers: {cause}") from None
    dtype = _meaning(path, stored, dtype, any_type)
    array = ArrayFile(path, dtype, stored, shape, start.tell(), fortran_order)
    if array.size == 0:
        raise ValueError(f"{path} is empty: its shape is {shape}")
    needed, held = array.size * stored.itemsize, length - array.offset
    if not needed <= held < needed + stored.itemsize:
        fault = "is truncated" if held < needed else "holds more than one array"
        raise ValueError(
            f"{path} {fault}, or its header is damaged: {shape} of {dtype} takes {needed:,} bytes, "
            f"but {held:,} follow the header"
        )
    return array


def open_array(path: pathlib.Path, dtype: np.dtype | None, any_type: bool = False) -> ArrayFile:
    """Checks a .npy or little-endian .bin file; a ValueError names what is wrong with it.

    `dtype` is the type of raw data and of bits. With `any_type`, a .npy may declare another.
    """
    if not path.is_file():
        raise ValueError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ValueError(f"{path} must end in .npy, or in .bin for raw data")
    if (length := path.stat().st_size) == 0:
        raise ValueError(f"{path} is empty")
    return (
        _open_npy(path, length, dtype, any_type)
        if suffix == ".npy"
        else _open_raw(path, length, dtype)
    )


def write_npy_header(file: BinaryIO, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """A type that NumPy lacks is declared as plain bytes, which any NumPy can load."""
    code = dtype.kind if issubclass(dtype.type, np.number) else "V"
    descr = np.dtype(f"<{code}{dtype.itemsize}").str
    npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})


def write_piece(file: BinaryIO, piece: np.ndarray) -> None:
    """Appends elements, little-endian."""
    size = piece.dtype.itemsize
    file.write(piece.view(f"u{size}").astype(f"<u{size}").tobytes())
