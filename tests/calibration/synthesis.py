"""Simulated reviews and networks."""

CASES = {}
