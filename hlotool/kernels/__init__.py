"""Generated kernels: what one computes, and the back ends that compile it."""
