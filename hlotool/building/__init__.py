"""Builds a program through the cache and the tactic file."""
