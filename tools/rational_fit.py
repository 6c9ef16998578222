"""Fits a quotient of two polynomials to samples of a function, for the least weighted error."""

import numpy as np
from scipy import optimize

_STEPS = 12


def _improved(powers, split, values, weights, coefficients, free):
    """One step towards the minimax fit: a linear program, scaled by the last denominator."""
    upper, lower = powers[:, :split], powers[:, split:]
    scale = weights / np.abs(lower @ coefficients[split:])
    rows = np.hstack([upper, -values[:, None] * lower]) * scale[:, None]
    errors = rows @ coefficients
    # The solver's tolerances are absolute, so it is given orthonormal columns and errors near 1.
    basis, triangle = np.linalg.qr(rows[:, free])
    size, ones = np.abs(errors).max(), np.ones((len(values), 1))
    solved = optimize.linprog(
        [0] * basis.shape[1] + [1],
        np.block([[basis, -ones], [-basis, -ones]]),
        np.concatenate([-errors, errors]) / size,
        bounds=(None, None),
    )
    result = coefficients.copy()
    result[free] += np.linalg.solve(triangle, solved.x[:-1]) * size
    return result


def fit(x, values, weights, terms, dtype):
    """The numerator's and the denominator's coefficients in `dtype`, and the accuracy in bits.

    The denominator's constant term is 1. The others are rounded one at a time, lowest power first,
    and those that remain are fitted again to make up for it.
    """
    split, exponents = terms[0], np.concatenate([np.arange(count) for count in terms])
    powers = x[:, None] ** exponents
    free = np.arange(len(exponents)) != split
    coefficients = np.where(free, 0.0, 1.0)
    for _ in range(_STEPS):
        coefficients = _improved(powers, split, values, weights, coefficients, free)
    for index in np.argsort(exponents, kind="stable"):
        coefficients[index], free[index] = dtype(coefficients[index]), False
        if free.any():
            coefficients = _improved(powers, split, values, weights, coefficients, free)
    upper, lower = np.split(coefficients, [split])
    quotient = (powers[:, :split] @ upper) / (powers[:, split:] @ lower)
    return upper, lower, -np.log2(np.abs(weights * (quotient - values)).max())
