"""Other compilers as contenders."""
