"""Rewrites of the ops that only pick and place elements."""
