"""The passes that steer XLA's CPU backend. `benchmarks.passes` measures what each one gains."""
