"""How far a reduction folds an angle."""

from typing import NamedTuple


class Fold(NamedTuple):
    """Asks for a / π + phase = k · unit + r, with k an integer and |r| about unit / 2 at most."""

    unit: float
    phase: float


# sin(a + π·phase) = (-1)^k · sin πr, so one polynomial serves either function.
SINE = Fold(1.0, 0.0)
COSINE = Fold(1.0, 0.5)
# Where both are wanted, one reduction and two shorter polynomials cost less.
QUADRANT = Fold(0.5, 0.0)
