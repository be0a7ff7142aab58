"""Evidence for GPU kernels that needs no GPU."""
