"""Gives every operation of a program one possible result."""
