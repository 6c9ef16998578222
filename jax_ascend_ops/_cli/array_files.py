"""Reads and writes dumped arrays a piece at a time."""

import dataclasses
import math
import pathlib
import tokenize
import zipfile
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

SUFFIXES = (".npy", ".bin")
_ZIP_PREFIX = b"PK\3\4"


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
        # The map lives only for this call, so the pages that it touched are given back.
        order = "F" if self.fortran_order else "C"
        array = np.memmap(self.path, self.stored, "r", self.offset, self.shape, order)  # type: ignore[call-overload]
        piece = np.asarray(array.flat[start:stop])
        return (piece if self.stored.isnative else piece.byteswap()).view(self.dtype)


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
    if stored.kind not in "fiuV" or stored.names or stored.itemsize > 8:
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


def _open_npy(path: pathlib.Path, dtype: np.dtype | None, any_type: bool) -> ArrayFile:
    try:
        array = npy.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        if "'<f1'" in str(error):
            raise ValueError(
                f"{path} holds float8_e5m2, which NumPy writes but cannot read; "
                "save its .view(np.uint8), and pass --dtype=float8_e5m2"
            ) from None
        raise ValueError(f"{path} is truncated, or is not a .npy of numbers: {error}") from None
    dtype = _meaning(path, array.dtype, dtype, any_type)
    if array.size == 0:
        raise ValueError(f"{path} is empty: its shape is {array.shape}")
    return ArrayFile(path, dtype, array.dtype, array.shape, array.offset, np.isfortran(array))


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
    return _open_npy(path, dtype, any_type) if suffix == ".npy" else _open_raw(path, length, dtype)


def write_npy_header(file: BinaryIO, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """A type that NumPy lacks is declared as plain bytes, which any NumPy can load."""
    code = dtype.kind if issubclass(dtype.type, np.number) else "V"
    descr = np.dtype(f"<{code}{dtype.itemsize}").str
    npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})


def write_piece(file: BinaryIO, piece: np.ndarray) -> None:
    """Appends elements, little-endian."""
    size = piece.dtype.itemsize
    file.write(piece.view(f"u{size}").astype(f"<u{size}").tobytes())
