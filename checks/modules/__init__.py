"""Checks that hlotool keeps the answer of every module in a folder: `python -m checks.modules FOLDER`."""
