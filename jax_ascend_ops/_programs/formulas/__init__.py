"""Recognises whole formulas in a program, and puts stable forms in their place."""
