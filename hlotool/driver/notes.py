"""What a build has to tell besides its result: what lost, what declined, and the first fault of hlotool's own."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from jaxlib.mlir import ir

from hlotool.driver import reproducer
from hlotool.driver.reproducer import Fault
from hlotool.errors import Declined, FallbackWarning, HlotoolError, TacticError, first_line
from hlotool.rewrite.common.log import Event
from hlotool.settings import Settings, is_set
from hlotool.target import Target


@dataclass
class Notes:
    module: ir.Module
    lost: list[tuple[str, str]] = field(default_factory=list)  # a candidate's name, and why
    declined: dict[Event, None] = field(default_factory=dict)
    fault: Fault | None = None
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)  # of the tactics that were timed, by site

    def lose(self, name: str, reason: str) -> None:
        if (name, reason) not in self.lost:
            self.lost.append((name, reason))

    def decline(self, events: Iterable[Event]) -> None:
        self.declined.update(dict.fromkeys(events))

    def fail(self, reason: str, error: Exception | None = None, **circumstances: Any) -> None:
        """`circumstances` are fields of the `Fault`."""
        self.fault = self.fault or replace(Fault(reason, self.module, error), **circumstances)

    @contextmanager
    def guarding(self, stage: str, **circumstances: Any) -> Iterator[None]:
        """Notes what goes wrong in the block, and goes on after it."""
        try:
            yield
        except Declined as declined:
            self.decline([Event(stage, str(declined), "")])
        except TacticError:
            raise
        except Exception as error:
            self.fail(f"{stage} failed with {type(error).__name__}: {first_line(error)}", error, **circumstances)

    def tell_fault(self, kept: str, target: Target, settings: Settings) -> None:
        """As a warning, or as an error under HLOTOOL_STRICT."""
        if (fault := self.fault) is None:
            return
        folder = reproducer.save(fault, target, settings)
        saved = f" A reproducer is in {folder}" if folder else ""
        if is_set("HLOTOOL_STRICT"):
            raise HlotoolError(f"{fault.reason}. HLOTOOL_STRICT allows no fallback.{saved}") from fault.error
        warnings.warn(f"hlotool: {fault.reason}. Using {kept}.{saved}", FallbackWarning, stacklevel=3)
