"""The instruments behind `jax_ascend_ops.testing`, the command line and the proof.

The project's own tests also use `inputs.hard_cases(dtype)`, the float32 or float64 numbers
nearest a multiple of π/2 at every exponent; `inputs.sample(name, count)`, seeded float64
inputs; `inputs.every_value(dtype)`; and `references.may_flush(name, dtype)`.
"""
