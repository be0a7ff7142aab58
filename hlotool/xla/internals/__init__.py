"""JAX's private names, and what is lost if one moves."""
