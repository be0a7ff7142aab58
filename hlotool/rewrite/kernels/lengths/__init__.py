"""Spells FFTs of other lengths as transforms that one kernel can hold."""
