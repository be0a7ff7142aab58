"""Passes over the user's loops."""
