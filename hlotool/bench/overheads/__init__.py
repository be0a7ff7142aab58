"""Benchmarks that have a method and rows of their own, and run only when named."""
