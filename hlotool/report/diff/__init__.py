"""Compares programs by structure. Names, metadata and the order of independent ops are no difference."""
