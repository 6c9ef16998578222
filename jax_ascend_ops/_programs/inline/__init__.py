"""`inline`: our kernels written out in JAX's own primitives."""
