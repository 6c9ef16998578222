"""The contract's bounds as literals, so that loosening one in the package fails a test.

Nothing here may be imported from the package.
"""

import math

import numpy as np

# Each row gives the largest error on a CPU, and then on any other platform. Errors are in ULP,
# where 0.5 is correct rounding. "narrow" is 16 bits or fewer, and "complex" is per component.
_USUAL = {
    ("high_precision", "narrow"): (0.5, 0.5),
    ("high_precision", "float32"): (0.51, 1.0),
    ("high_precision", "float64"): (1.0, 1.0),
    ("high_precision", "complex"): (4.0, 4.0),
    ("portable", "narrow"): (0.5, 0.5),
    ("portable", "float32"): (1.0, 1.0),
    ("portable", "float64"): (1.0, 1.0),
    ("portable", "complex"): (4.0, 4.0),
    ("high_performance", "narrow"): (1.0, 1.0),
    ("high_performance", "float32"): (3.5, 3.5),
    ("high_performance", "float64"): (3.5, 3.5),
    ("high_performance", "complex"): (16.0, 16.0),
    ("correctly_rounded", "narrow"): (0.5, 0.5),
    ("correctly_rounded", "float32"): (0.5, 0.5),
}
_TWO_OPERANDS = _USUAL | {
    ("high_precision", "narrow"): (0.5, 0.501),
    ("portable", "narrow"): (0.501, 0.501),
}
_WIDER = {
    ("high_precision", "float32"): (1.0, 2.0),
    ("high_precision", "float64"): (3.5, 3.5),
    ("portable", "float32"): (2.0, 2.0),
    ("portable", "float64"): (3.5, 3.5),
}
_EXACT = _USUAL | {(mode, width): (0.5, 0.5) for mode, width in _USUAL if width != "complex"}
# These are absolute errors.
_SINCOS_PRODUCT = {
    ("high_precision", "narrow"): (1e-7, 1e-7),
    ("high_precision", "float32"): (1e-7, 1e-7),
    ("high_precision", "float64"): (2e-16, 2e-16),
    ("portable", "narrow"): (1e-7, 1e-7),
    ("portable", "float32"): (1e-7, 1e-7),
    ("portable", "float64"): (2e-16, 2e-16),
    ("high_performance", "narrow"): (4e-7, 4e-7),
    ("high_performance", "float32"): (4e-7, 4e-7),
    ("high_performance", "float64"): (8e-16, 8e-16),
}
_EXCEPTIONS = {
    "atan2": _TWO_OPERANDS,
    "betaln": _TWO_OPERANDS | _WIDER,
    "digamma": _USUAL | _WIDER,
    "fmod": _EXACT,
    "gamma": _USUAL | _WIDER,
    "lgamma": _USUAL | _WIDER,
    "log_ndtr": _USUAL | _WIDER,
    "logaddexp": _TWO_OPERANDS | _WIDER,
    "pow": _TWO_OPERANDS,
    "remainder": _EXACT,
    "sincos_product": _SINCOS_PRODUCT,
    "square": _EXACT,
    "trigamma": _USUAL | _WIDER,
    "trunc": _EXACT,
}
# Where terms cancel, the unit of a result below the floor is an ULP of the floor.
FLOOR = 2.0**-10
CANCELS = {
    "betaln": "anywhere",
    "digamma": "below zero",
    "lgamma": "below zero",
    "logaddexp": "anywhere",
}
_DERIVATIVES = {
    "high_precision": 4.0,
    "portable": 4.0,
    "high_performance": 16.0,
    "correctly_rounded": 4.0,
}


def bound(name, mode, dtype, platform="cpu"):
    """The largest error allowed in an operator's result of `dtype`."""
    dtype = np.dtype(dtype)
    width = "complex" if dtype.kind == "c" else "narrow" if dtype.itemsize <= 2 else dtype.name
    on_cpu, elsewhere = _EXCEPTIONS.get(name, _USUAL)[mode, width]
    return on_cpu if platform == "cpu" else elsewhere


def derivative_bound(mode):
    """The largest error allowed in a first derivative, in ULP."""
    return _DERIVATIVES[mode]


def limit(name, mode):
    """The largest |x| that the bound covers."""
    limited = mode == "high_performance" and name in ("sin", "cos", "sincos", "tan")
    return 1e7 if limited else math.inf
