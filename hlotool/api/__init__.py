"""`jit`, `enable` and `export`, and how their compilations reach the driver."""
