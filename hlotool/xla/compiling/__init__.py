"""Turns modules into executables, and those into bytes."""
