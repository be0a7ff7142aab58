"""Reads programs from the files that users have, and writes them back."""
