"""XLA options for the instruments' own compiled code."""

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
