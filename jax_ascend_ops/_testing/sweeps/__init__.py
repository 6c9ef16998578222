"""Measures a JAX function's error on every input of a type, or on a sample of them."""
