"""Choosing by the clock: the race, tuning, and the tactic file that keeps the choices."""
