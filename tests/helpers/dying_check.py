"""Stands in for the worker of `hlotool bench --check`. Its process dies in any case of the kernels."""

import os

from hlotool.bench import cases, check

_real = check._work


def work(*args):
    cases.checked = lambda *_: os.abort()
    _real(*args)
