"""Integer algebra of axes, and the search over it."""
