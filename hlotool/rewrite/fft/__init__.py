"""Passes that cancel, merge, share and halve FFTs."""
