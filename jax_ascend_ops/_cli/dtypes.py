"""`--dtype`, as Ascend C, CANN's graphs, PyTorch and NumPy spell it."""

import re

import jax.numpy as jnp
import numpy as np

FLOATS = (
    *("float64", "float32", "float16", "bfloat16"),
    *(name for name in dir(jnp) if name.startswith("float8_")),
)
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))

_PREFIX = r"^(ascendc::|(ge::)?dt_|acl_|torch\.|jnp\.|jax\.numpy\.|ml_dtypes\.)"
_NUMPY_PREFIX = r"^(np|numpy)\."
_ALIASES = {
    **dict.fromkeys(("float", "fp32", "f32"), "float32"),
    **dict.fromkeys(("half", "fp16", "f16"), "float16"),
    **dict.fromkeys(("double", "fp64", "f64"), "float64"),
    "bf16": "bfloat16",
    **dict.fromkeys(("fp8_e4m3fn", "e4m3fn", "fp8_e4m3", "e4m3"), "float8_e4m3fn"),
    **dict.fromkeys(("fp8_e5m2", "e5m2"), "float8_e5m2"),
    **{
        f"{sign}{bits}": f"{name}{bits}"
        for sign, name in (("i", "int"), ("u", "uint"))
        for bits in (16, 32, 64)
    },
    "int": "int32",
}
# NumPy counts bytes where others count bits, and its plain names are 64-bit where C's are not.
_AMBIGUOUS = {
    **dict.fromkeys(("float8", "fp8"), "float8_e4m3fn or float8_e5m2"),
    **dict.fromkeys(("np.float", "numpy.float"), "float32 or float64"),
    **dict.fromkeys(("np.int", "numpy.int"), "int32 or int64"),
    "f8": "float8_e4m3fn, float8_e5m2 or float64",
    "h": "float16 or int16",
    "i8": "int8 or int64",
    "u8": "uint8 or uint64",
    "uint": "uint32 or uint64",
    "complex": "complex64 or complex128",
}


def named(name: str, choices: tuple[str, ...] | None = None) -> np.dtype:
    """The type called `name`, if among any `choices`; else a ValueError that lists them."""
    plain = re.sub(_PREFIX, "", name.strip().lower()).removesuffix("_t")
    if plain in _AMBIGUOUS:
        raise ValueError(f"dtype {name!r} is ambiguous; write {_AMBIGUOUS[plain]}")
    plain = re.sub(_NUMPY_PREFIX, "", plain)
    try:
        # Letter case matters in NumPy's one-letter codes.
        dtype = np.dtype(_ALIASES.get(plain, plain) if len(plain) > 2 else name)
    except (TypeError, ValueError, SyntaxError):
        listed = ", ".join(choices or FLOATS + INTEGERS)
        raise ValueError(f"unknown dtype {name!r}; choose from {listed}") from None
    if choices and (dtype.name not in choices or not dtype.isnative):
        raise ValueError(f"dtype {name!r} cannot be used here; choose from {', '.join(choices)}")
    return dtype
