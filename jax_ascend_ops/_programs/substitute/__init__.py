"""`substitute`: our operators in place of JAX's primitives."""
