"""Sees JAX's calls and compilations, and serves them."""
