"""Runs and profiles executables."""
