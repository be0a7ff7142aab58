"""Runs two programs on the same inputs, and compares their results."""
