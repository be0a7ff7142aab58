"""Reads XLA's HLO, as text and as protos."""
