"""Runs a program beside a float64 shadow, and finds the steps that spoil its results."""
