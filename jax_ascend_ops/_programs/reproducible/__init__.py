"""`reproducible`: one possible result for every operation."""
