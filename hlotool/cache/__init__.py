"""Keys, the store, and the entries for generated kernels."""
