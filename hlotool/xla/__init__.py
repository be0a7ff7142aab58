"""Targets, compilation and optimized HLO. All use of private JAX APIs is here."""
