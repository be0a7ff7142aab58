"""Keys, the store, and the plans, executables and reports that are built through it."""
