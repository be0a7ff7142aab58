"""Workloads, and their measurement against jax.jit."""
