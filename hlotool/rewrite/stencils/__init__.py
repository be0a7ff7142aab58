"""Generates kernels for stencils and direct convolutions."""
