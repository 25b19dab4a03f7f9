"""Simulated event histories."""

CASES = {}
