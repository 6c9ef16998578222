"""How far a reduction folds an angle."""

from typing import NamedTuple

from jax import Array

from jax_ascend_ops._arithmetic import bits, compiler


class Fold(NamedTuple):
    """Asks for a / π + phase = k · unit + r, with k an integer and |r| about unit / 2 at most."""

    unit: float
    phase: float

    def nearest(self, turns: Array) -> tuple[Array, Array]:
        """k · unit - phase, for an estimate of a / π; and a word whose low bits are k."""
        if not self.phase:
            return bits.nearest_integer(turns, self.unit)
        k, k_bits = bits.nearest_integer(compiler.opaque(turns + self.phase), self.unit)
        return compiler.opaque(k) - self.phase, k_bits


# sin(a + π·phase) = (-1)^k · sin πr, so one polynomial serves either function.
SINE = Fold(1.0, 0.0)
COSINE = Fold(1.0, 0.5)
# Where both are wanted, one reduction and two shorter polynomials cost less.
QUADRANT = Fold(0.5, 0.0)
