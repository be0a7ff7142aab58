"""Passes that cut memory traffic: axis order, tiling, fusion and pruning."""
