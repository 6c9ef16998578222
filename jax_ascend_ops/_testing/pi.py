"""π in exact arithmetic, apart from the constants that the kernels use."""

from fractions import Fraction

_BITS = 1400  # The largest float64 uses up 1024, and its continued fraction about 120 more.


def _arctan_of_reciprocal(n: int) -> int:
    total, power, k = 0, (1 << _BITS) // n, 0
    while power:
        total += (-1) ** k * (power // (2 * k + 1))
        power //= n * n
        k += 1
    return total


PI = Fraction(16 * _arctan_of_reciprocal(5) - 4 * _arctan_of_reciprocal(239), 1 << _BITS)
