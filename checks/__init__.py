"""Checks of hlotool against XLA that are too long for the test suite. They are not installed."""
