"""The pass type, and the analyses and helpers that passes of several subjects use."""
