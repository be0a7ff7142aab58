"""Lets the singletons that JAX compares by identity survive a pickle.

A copy of `Layout.AUTO` in the result types of a stored executable would make them unequal to every other type.
Each function that was handed such a result would then be traced again, or would refuse it.
"""

import copyreg

from jax._src import layout


def pickle_by_name() -> None:
    copyreg.pickle(layout.AutoLayoutSingleton, lambda _: "AutoLayout")
