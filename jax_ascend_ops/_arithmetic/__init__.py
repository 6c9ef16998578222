"""Bits, extended precision, polynomials and range reduction: what kernels are made of."""
