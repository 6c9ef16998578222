"""Small changes to a float64 run, whose sizes are given when it runs, so that it compiles once.

A jitter shows how ill-conditioned a result is. A doubt shows whether float64 itself can be trusted.
"""

import functools
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_ascend_ops._programs.ir import kinds
from jax_ascend_ops._programs.ir.kinds import Kind
from jax_ascend_ops._programs.ir.program import is_real

ROUNDING = 2.0**-50  # A few rounding errors of float64.
_ABSORBED = 2.0**-42  # Enough of them that two changes seldom round to the same.
_LEAST, _MOST = 1e-150, 1e150  # These stand for what has underflowed or overflowed.
# Odd multipliers with no pattern in their bits, from the fractions of square roots.
_MIXERS = [np.uint32(int(n**0.5 % 1 * 2**32) | 1) for n in (2, 3)]
_LITERALS = 16
_MATRIX = 256  # Elements.
# These have zeros or poles at ordinary operands.
_HAS_ZEROS = Kind.ADDITION | Kind.LOGARITHM | Kind.PERIODIC | Kind.CANCELLING | Kind.POLE_AT_ONE
_SCALING = Kind.MULTIPLICATION | Kind.FUNCTION | Kind.KERNEL


class Noise(NamedTuple):
    """The sizes of the changes. Where all are zero, nothing changes.

    Attributes:
      jitter: The relative change of each input, and of each sum whose terms cancel.
      seed: Chooses the direction for each of those.
      factors: What constants are multiplied by.
      doubt: 1 to change what float64 may have rounded, absorbed, or lost to its range.
      distrust: The relative change of what a step gives that cannot be run in float64.
    """

    jitter: Any
    seed: Any
    factors: Any
    doubt: Any
    distrust: Any

    @classmethod
    def of(cls, jitter: float = 0, draw: int = 0, doubt: bool = False, distrust: float = 0) -> Any:
        """Each odd draw is the opposite of the one before, so a tie falls both ways."""
        rng, jitter = np.random.default_rng(draw // 2), jitter * (-1) ** draw
        factors = 1 + jitter * rng.uniform(0.5, 1, _LITERALS) * rng.choice([-1, 1], _LITERALS)
        seed = rng.integers(2**32, dtype=np.uint32)
        return cls(np.float64(jitter), seed, factors, np.float64(doubt), np.float64(distrust))

    def on_literal(self, value: Any, dtype: Any) -> Any:
        wide = np.asarray(value, dtype).astype(complex if dtype.kind == "c" else float)
        if wide.ndim or dtype.kind == "c" or _is_short(np.frexp(wide)[0], dtype):
            return wide
        return wide * self.factors[zlib.crc32(abs(wide).tobytes()) % _LITERALS]


def _is_short(fraction: Any, dtype: Any) -> bool:
    """Whether it has so few significant bits, as 1 has, that it is likely to be meant exactly."""
    return not np.isfinite(fraction) or fraction * 2 ** (jnp.finfo(dtype).nmant // 2 + 1) % 1 == 0


def _shares(words: Array, seed: Any) -> Array:
    """A random number of either sign and of a size from 1/2 to 1, for each 32-bit word."""
    mixed = (words ^ seed) * _MIXERS[0]
    mixed = (mixed ^ mixed >> 15) * _MIXERS[1]
    bits = mixed & np.uint32(0x807F_FFFF) | np.uint32(0x3F00_0000)
    return lax.bitcast_convert_type(bits, np.float32).astype(np.float64)


def _words(x: Array) -> Array:
    bits = lax.bitcast_convert_type(x, f"u{x.dtype.itemsize}")
    return (bits ^ bits >> 32 if x.dtype.itemsize == 8 else bits).astype(np.uint32)


@jax.jit
def on_input(noise: Noise, x: Array) -> Array:
    """It is widened. Equal numbers move alike, and short ones do not move.

    A matrix of weights may have been stored in 16 bits, so there a short number has only 3.
    """
    if x.dtype.kind == "c":
        return lax.complex(on_input(noise, x.real), on_input(noise, x.imag))
    if x.dtype.itemsize == 1:
        return x.astype(np.float64)
    bits = lax.bitcast_convert_type(x, f"u{x.dtype.itemsize}")
    digits = jnp.finfo(x.dtype).nmant + 1
    zeros = digits - 3 if x.ndim > 1 and x.size >= _MATRIX else digits // 2
    short = bits & ((1 << zeros) - 1) == 0
    shares = jnp.where(short, 0, _shares(_words(abs(x)), noise.seed))
    return x.astype(np.float64) * (1 + noise.jitter * shares)


def on_result(noise: Noise, eqn: JaxprEqn, operands: Sequence[Any], y: Array) -> Array:
    """A sum whose terms cancel moves by the size of those terms, or of its row."""
    if eqn.primitive.name == "reduce_sum" and is_real(eqn.outvars[0]):
        return _on_sum(noise, operands[0], y, tuple(eqn.params["axes"]))
    mixes = kinds.has(eqn, Kind.BILINEAR) or kinds.title(eqn) in ("fft", "ascend_sum")
    return _on_product(noise, y) if mixes and y.ndim else y


@functools.partial(jax.jit, static_argnums=3)
def _on_sum(noise: Noise, terms: Array, y: Array, axes: Sequence[int]) -> Array:
    return _moved(noise, y, jnp.sqrt(jnp.square(terms).sum(axes)))


@jax.jit
def _on_product(noise: Noise, y: Array) -> Array:
    return _moved(noise, y, jnp.sqrt(jnp.square(abs(y)).mean(-1, keepdims=True)))


def _moved(noise: Noise, y: Array, size: Array) -> Array:
    cancelled = jnp.where((size > abs(y)) & (size < np.inf), size - abs(y), 0)
    return y + noise.jitter * cancelled * _shares(_words(y.real), noise.seed)


def roughly_doubted(noise: Noise, eqn: JaxprEqn, operands: Sequence[Any], y: Array) -> Array:
    """Moves whatever `doubted` would, and exact zeros too, but is far quicker to compile."""
    if kinds.has(eqn, Kind.ADDITION):
        return _by_a_share_of(noise, operands[0], y)
    if kinds.computes(eqn, Kind.LOGARITHM):
        return _by_a_share_of(noise, np.float64(1), y)
    if _leaves_its_range(eqn) and not kinds.has(eqn, Kind.ARITHMETIC) and y.dtype.kind == "f":
        return _in_range(noise, y)
    return y


@jax.jit
def _by_a_share_of(noise: Noise, x: Array, y: Array) -> Array:
    return y + lax.clamp(-_MOST, x.real, _MOST) * (noise.doubt * ROUNDING)


@jax.jit
def _in_range(noise: Noise, y: Array) -> Array:
    return lax.min(y + noise.doubt * _LEAST, _MOST / noise.doubt)


def _leaves_its_range(eqn: JaxprEqn) -> bool:
    return kinds.has(eqn, _SCALING | Kind.PRODUCT) and not kinds.computes(eqn, _HAS_ZEROS)


def doubted(noise: Noise, eqn: JaxprEqn, operands: Sequence[Any], y: Array) -> Array:
    """Moves a result if it may be inexact. Equal operands give equal changes."""
    if y.dtype.kind != "f" or eqn.primitive.name == "convert_element_type":
        return y
    if eqn.primitive is lax.reduce_prod_p:
        lost = (y == 0) & (operands[0] != 0).all(eqn.params["axes"])
        return jnp.where(lost, noise.doubt * _LEAST, y)
    if not kinds.has(eqn, _SCALING | Kind.ADDITION) and eqn.primitive is not lax.sqrt_p:
        return y
    floats = [x for x in operands if x.dtype == y.dtype]
    adds, saturates = kinds.has(eqn, Kind.ADDITION), kinds.computes(eqn, Kind.SATURATING)
    if adds and eqn.primitive is lax.sub_p:
        floats[1] = -floats[1]
    return _doubted(noise, floats, y, adds, saturates, _leaves_its_range(eqn)) if floats else y


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _doubted(
    noise: Noise, operands: Sequence[Array], y: Array, adds: bool, saturates: bool, scales: bool
) -> Array:
    ordinary = functools.reduce(jnp.logical_and, [jnp.isfinite(x) & (x != 0) for x in operands])
    shares = _shares(sum(_words(abs(x)) for x in operands[1:]) + _words(abs(operands[0])), 0)
    short = lax.bitcast_convert_type(y, np.uint64) & (2**26 - 1) == 0
    change = jnp.where(short, 0, ROUNDING * shares)
    if adds:  # The change is in the direction of the term that was absorbed.
        a, b = operands
        lost = _ABSORBED * abs(shares) * jnp.sign(a) * jnp.sign(b)
        change = jnp.where((y == a) | (y == b), lost, change)
    if saturates:
        change = jnp.where((abs(y) == 1) | (y == 2), -_ABSORBED * abs(shares), change)
    moved = y * (1 + change)
    if scales:
        moved = jnp.where((y == 0) | jnp.isinf(y), jnp.clip(abs(y), _LEAST, _MOST), moved)
        moved = jnp.copysign(moved, y)
    return jnp.where(ordinary & (noise.doubt > 0), moved, y)
