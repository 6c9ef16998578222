"""Generates JAX programs, and checks that no wrapper makes one worse. `make fuzz` runs it."""
