"""Builds each lowering of a function once, as JAX does, however many call signatures and `compile()`s lead to it."""

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from jax._src import util

_Build = TypeVar("_Build")


class Builds:
    """A build is found again for as long as something holds it."""

    def __init__(self, capacity: int) -> None:
        self._by_lowering: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
        self._ahead_of_time: deque[Any] = deque(maxlen=capacity)
        util.register_cache(self, "hlotool.jit builds")

    def of(self, lowered: Any, build: Callable[[], _Build]) -> _Build:
        if (found := self._by_lowering.get(lowered._lowering)) is None:
            found = self._by_lowering[lowered._lowering] = build()
        return found

    def ahead_of_time(self, lowered: Any, build: Callable[[], _Build]) -> _Build:
        """Holds it, because a user who compiles only to warm up drops the result."""
        found = self.of(lowered, build)
        if not any(held is found for held in list(self._ahead_of_time)):
            self._ahead_of_time.append(found)
        return found

    def cache_clear(self) -> None:
        """`jax.clear_caches()` calls this too."""
        self._by_lowering.clear()
        self._ahead_of_time.clear()

    def cache_info(self) -> None:
        return None
