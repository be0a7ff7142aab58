"""Partitions, rewrites and compiles a program's candidates, and chooses one."""
