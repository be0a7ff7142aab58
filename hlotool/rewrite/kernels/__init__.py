"""Forms generated kernels from FFTs and the copies and pointwise ops around them."""
