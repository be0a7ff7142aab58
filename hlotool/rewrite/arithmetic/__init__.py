"""Rewrites that give the same numbers for less arithmetic."""
