"""Seeded random JAX programs."""
