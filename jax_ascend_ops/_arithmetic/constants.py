"""The generated tables as exact fractions, and ways to cut them into floats."""

import math
from fractions import Fraction

from jax_ascend_ops._arithmetic import tables


def _fixed_point(digits: str, whole_digits: int = 0) -> Fraction:
    return Fraction(int(digits, 16), 16 ** (len(digits) - whole_digits))


INVERSE_PI = _fixed_point(tables.INVERSE_PI)
PI = 1 / INVERSE_PI
LN2 = _fixed_point(tables.LN2)
LN_TWO_PI = _fixed_point(tables.LN_TWO_PI, 1)
DIGAMMA_ZERO = _fixed_point(tables.DIGAMMA_ZERO, 1)


def root(value: Fraction) -> Fraction:
    """The square root, to 256 bits after the point."""
    return Fraction(math.isqrt(int(value * 4**256)), 2**256)


def shortened(value: Fraction, bits: int) -> Fraction:
    """`value` rounded to so many significant bits."""
    unit = Fraction(2) ** (math.frexp(value)[1] - bits)
    return round(value / unit) * unit


def pieces(value: Fraction, *widths: int) -> list[float]:
    """Floats of the given numbers of significant bits, largest first, that add up to `value`."""
    result = []
    for width in widths:
        piece = shortened(value, width)
        result.append(float(piece))
        value -= piece
    return result
