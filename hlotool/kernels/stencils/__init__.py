"""Kernels whose values are grids, and whose points read their neighbours."""
