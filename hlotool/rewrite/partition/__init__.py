"""Passes that run on whole arrays, before XLA's partitioner."""
