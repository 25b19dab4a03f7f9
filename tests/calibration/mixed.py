"""Simulated multilevel regressions."""

CASES = {}
