"""Reads dumped arrays a piece at a time."""

import dataclasses
import math
import pathlib
import tokenize

import jax.numpy as jnp
import numpy as np
from numpy.lib import format as npy

from jax_ascend_ops._testing import ulp


def dtype_named(name: str) -> np.dtype:
    """The floating-point type called `name`, or a ValueError that lists the choices."""
    choices = ["float64", "float32", "float16", "bfloat16"]
    choices += [attribute for attribute in dir(jnp) if attribute.startswith("float8_")]
    if name not in choices:
        raise ValueError(f"cannot judge dtype {name!r}; choose from {', '.join(choices)}")
    return np.dtype(getattr(jnp, name))


@dataclasses.dataclass(frozen=True)
class ArrayFile:
    """A floating-point array on disk, `stored` as bytes or integers if NumPy lacks its `dtype`."""

    path: pathlib.Path
    dtype: np.dtype
    stored: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    fortran_order: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Elements `start` to `stop`, counted in row-major order whatever the layout."""
        # The map lives only for this call, so the pages that it touched are given back.
        order = "F" if self.fortran_order else "C"
        array = np.memmap(self.path, self.stored, "r", self.offset, self.shape, order)  # type: ignore[call-overload]
        piece = np.asarray(array.flat[start:stop])
        return (piece if self.stored.isnative else piece.byteswap()).view(self.dtype)


def _open_raw(path: pathlib.Path, length: int, dtype: np.dtype | None) -> ArrayFile:
    with path.open("rb") as file:
        if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
            raise ValueError(f"{path} has a .npy header; rename it to end in .npy")
    if dtype is None:
        raise ValueError(f"{path} is raw data, so it needs --dtype")
    if length % dtype.itemsize:
        raise ValueError(f"{path} is truncated: {length} bytes is not a whole number of {dtype}")
    return ArrayFile(path, dtype, np.dtype(f"<u{dtype.itemsize}"), (length // dtype.itemsize,))


def _open_npy(path: pathlib.Path, dtype: np.dtype | None) -> ArrayFile:
    try:
        array = npy.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        if "'<f1'" in str(error):
            raise ValueError(
                f"{path} holds float8_e5m2, which NumPy writes but cannot read; "
                "save its .view(np.uint8), and pass --dtype=float8_e5m2"
            ) from None
        raise ValueError(f"{path} is truncated, or is not a .npy of numbers: {error}") from None
    stored = array.dtype
    if stored.kind == "f" and stored.itemsize <= 8:
        own = ulp.float_dtype(stored, "the dtype")
        if dtype is not None and dtype != own:
            raise ValueError(f"{path} holds {own}, but --dtype is {dtype}")
        dtype = own
    elif stored.kind not in "iuV" or stored.names:
        raise ValueError(f"{path} holds {stored}; only real floating-point types can be judged")
    elif dtype is None or dtype.itemsize != stored.itemsize:
        raise ValueError(
            f"{path} holds {stored}; if those are the bits of a floating-point type, such as "
            f"bfloat16, name one of {stored.itemsize} bytes with --dtype"
        )
    if array.size == 0:
        raise ValueError(f"{path} is empty: its shape is {array.shape}")
    return ArrayFile(path, dtype, stored, array.shape, array.offset, np.isfortran(array))


def open_array(path: pathlib.Path, dtype: np.dtype | None) -> ArrayFile:
    """Checks a .npy or little-endian .bin file; a ValueError names what is wrong with it."""
    if not path.is_file():
        raise ValueError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if (suffix := path.suffix.lower()) not in (".npy", ".bin"):
        raise ValueError(f"{path} must end in .npy, or in .bin for raw data")
    if (length := path.stat().st_size) == 0:
        raise ValueError(f"{path} is empty")
    return _open_npy(path, dtype) if suffix == ".npy" else _open_raw(path, length, dtype)
