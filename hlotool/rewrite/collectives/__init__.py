"""Passes that cancel, move, merge and lay out exchanges."""
