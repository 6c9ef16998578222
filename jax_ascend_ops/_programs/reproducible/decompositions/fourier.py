"""Fourier transforms in float64: radix 2 for a power of two, and Bluestein's way for the rest."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ascend_ops._programs.reproducible.decompositions.complex_numbers import Parts, times
from jax_ascend_ops._programs.reproducible.steps import wide

_TERMS = 18  # Of the exponential's series, which is then good to 2^-58 on an eighth of a turn.


def fft(x: Array, *, fft_type: lax.FftType, fft_lengths: Sequence[int]) -> Array:
    n, inverse = fft_lengths[-1], fft_type in (lax.FftType.IFFT, lax.FftType.IRFFT)
    # To swap the two parts, before and after, turns the transform into its inverse.
    z: Any = (wide(x.real), wide(x.imag))[:: -1 if inverse else 1]
    if fft_type == lax.FftType.RFFT:
        k = np.arange(n // 2 + 1)
        real, imag = (part[..., : len(k)] for part in _transformed(z))
        z = real, jnp.where(2 * k % n == 0, 0, imag)
    for axis in range(-len(fft_lengths), -1):
        turned: Any = [part.swapaxes(axis, -1) for part in z]
        z = [part.swapaxes(axis, -1) for part in _transformed(turned)]
    if fft_type == lax.FftType.IRFFT:
        k = np.arange(n)
        imag, real = (part[..., np.minimum(k, n - k)] for part in z)
        z = jnp.where(2 * k % n == 0, 0, jnp.where(2 * k > n, -imag, imag)), real
    if fft_type != lax.FftType.RFFT:
        z = _transformed(z)
    real, imag = (part / np.prod(fft_lengths, dtype=float) for part in z[::-1]) if inverse else z
    if fft_type == lax.FftType.IRFFT:
        return real
    return lax.complex(real.astype(np.float32), imag.astype(np.float32))


def twiddle_factors(k: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """exp(-2πi·k/n), by NumPy's arithmetic alone, since its sine differs between machines."""
    quarters = (8 * k + n) // (2 * n)
    angle = (4 * k - quarters * n) / n * (np.pi / 2)
    cos, sin = np.ones_like(angle), np.zeros_like(angle)
    for term in range(_TERMS, 0, -1):
        cos, sin = 1 - sin * angle / term, cos * angle / term
    turns = np.stack([cos, -sin, -cos, sin])
    return np.choose(quarters % 4, turns), np.choose((quarters + 1) % 4, turns)


def _transformed(z: Parts) -> Parts:
    """Along the last axis. Any length is a convolution with a chirp, of a longer power of two."""
    n = z[0].shape[-1]
    if not z[0].size:
        return z
    if not n & n - 1:
        return _radix_two(z)
    length, k = 1 << (2 * n - 2).bit_length(), np.arange(n, dtype=np.int64)
    chirp: Any = twiddle_factors(k * k % (2 * n), 2 * n)
    gap = np.zeros(length - 2 * n + 1)
    real, imag = (np.concatenate([part, gap, part[:0:-1]]) / length for part in chirp)
    padding = [(0, 0)] * (z[0].ndim - 1) + [(0, length - n)]
    padded: Any = [jnp.pad(part, padding) for part in times(z, chirp)]
    spectrum = times(_radix_two(padded), _radix_two((jnp.asarray(real), jnp.asarray(-imag))))
    swapped = _radix_two(spectrum[::-1])
    return times((swapped[1][..., :n], swapped[0][..., :n]), chirp)


def _radix_two(z: Parts) -> Parts:
    """Pease's order, in which every pass moves the elements alike, so that one loop serves all."""
    n = z[0].shape[-1]
    half, passes = n // 2, n.bit_length() - 1
    table = twiddle_factors(np.arange(half), n)

    def butterflies(turn: Array, z: Parts) -> Any:
        k = lax.iota(np.int32, half) >> turn << turn
        factors: Any = [jnp.asarray(part)[k] for part in table]
        differences: Any = [part[..., :half] - part[..., half:] for part in z]
        return tuple(
            jnp.stack([part[..., :half] + part[..., half:], odd], -1).reshape(part.shape)
            for part, odd in zip(z, times(differences, factors), strict=True)
        )

    if not passes:
        return z
    real, imag = lax.fori_loop(0, passes, butterflies, tuple(z))
    k = lax.iota(np.int32, n)
    reversed_bits = sum((k >> bit & 1) << passes - 1 - bit for bit in range(passes))
    return real[..., reversed_bits], imag[..., reversed_bits]
