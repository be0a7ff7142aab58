"""How one workload is compiled, checked and timed."""
