"""The record of which rewrites fired, and which declined."""

from dataclasses import dataclass, field

from hlotool.ir import query
from hlotool.ir.graph import Node


@dataclass(frozen=True)
class Event:
    rewrite: str
    text: str
    source: str


@dataclass
class Log:
    fired: list[Event] = field(default_factory=list)
    declined: list[Event] = field(default_factory=list)

    def fire(self, rewrite: str, text: str, at: Node) -> None:
        self.fired.append(Event(rewrite, text, query.source_line(at.location)))

    def decline(self, rewrite: str, reason: str, at: Node) -> None:
        self.declined.append(Event(rewrite, reason, query.source_line(at.location)))

    def has(self, rewrite: str) -> bool:
        return any(event.rewrite == rewrite for event in self.fired)

    def copy(self) -> "Log":
        return Log(list(self.fired), list(self.declined))
