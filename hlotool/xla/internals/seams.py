"""A seam is a place where hlotool leans on JAX's internals. If one has moved, only what needs it is lost."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import jax

from hlotool import fallback
from hlotool.errors import HlotoolError, first_line

_MODES = ("disable_jit", "debug_nans", "debug_infs", "no_tracing", "no_execution")


@contextmanager
def _ordinary_jax() -> Iterator[None]:
    """A probe must not mistake the caller's modes for a change in JAX."""
    with ExitStack() as stack:
        for name in _MODES:
            if hasattr(jax, name):
                stack.enter_context(getattr(jax, name)(False))
        yield


@dataclass(eq=False)
class Seam:
    name: str
    loss: str  # what happens without it, as a sentence
    probe: Callable[[], object]  # raises if the seam has moved
    _is_probed: bool = False
    _fault: Exception | None = None

    @property
    def fault(self) -> Exception | None:
        """Probes once, and tells nobody."""
        if not self._is_probed:
            try:
                with _ordinary_jax():
                    self.probe()
            except Exception as error:
                self._fault = error
            self._is_probed = True
        return self._fault

    @property
    def is_lost(self) -> bool:
        """As far as is known without probing."""
        return self._fault is not None

    def works(self) -> bool:
        """If not, it warns once, or raises under HLOTOOL_STRICT."""
        if (fault := self.fault) is None:
            return True
        fallback.tell(self._reason(fault), fault, f"{self.loss} See: hlotool doctor")
        return False

    def require(self) -> None:
        """For work that has no fallback."""
        if (fault := self.fault) is not None:
            raise HlotoolError(f"{self._reason(fault)}. See: hlotool doctor") from fault

    def lose(self, fault: Exception) -> None:
        """For a change that the probe missed, and that showed in use."""
        self._fault, self._is_probed = self._fault or fault, True
        self.works()

    def _reason(self, fault: Exception) -> str:
        return f"jax {jax.__version__} has changed the seam for {self.name}: {first_line(fault).rstrip('.')}"
