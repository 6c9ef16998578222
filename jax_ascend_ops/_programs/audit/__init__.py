"""`audit`: runs a program beside its float64 shadow, and finds the steps at fault."""
