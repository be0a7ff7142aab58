"""The record of one rewriting: what fired, what declined, and which tactic each site took."""

import copy
import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hlotool.errors import TacticError
from hlotool.ir import Kind, Node, query
from hlotool.settings import LEAVE, SCHEDULE

ON = "on"


@dataclass(frozen=True)
class Event:
    rewrite: str
    text: str
    source: str


@dataclass(frozen=True)
class Site:
    """A place with alternatives."""

    key: str  # stable across processes, checkouts and shifted lines
    name: str
    source: str
    tactics: tuple[str, ...]  # simplest first, which is LEAVE
    chosen: str
    rewrite: str = ""

    @property
    def is_switch(self) -> bool:
        return self.key == slug(self.rewrite)


@dataclass
class Log:
    pins: Mapping[str, str] = field(default_factory=dict)  # a tactic by site key
    fired: list[Event] = field(default_factory=list)
    declined: list[Event] = field(default_factory=list)
    sites: dict[str, Site] = field(default_factory=dict)
    _alike: Counter[str] = field(default_factory=Counter)
    binding: bool = True  # else a pin that its site does not offer is passed over

    def fire(self, rewrite: str, text: str, at: Node) -> None:
        self.fired.append(Event(rewrite, text, query.source_line(at.location)))

    def decline(self, rewrite: str, reason: str, at: Node) -> None:
        self.declined.append(Event(rewrite, reason, query.source_line(at.location)))

    @property
    def chosen(self) -> dict[str, str]:
        return {key: site.chosen for key, site in self.sites.items()}

    @property
    def rewrites(self) -> list[str]:
        """Those that fired, each once."""
        return list(dict.fromkeys(event.rewrite for event in self.fired))

    def has(self, rewrite: str) -> bool:
        return any(event.rewrite == rewrite for event in self.fired)

    def choose(self, rewrite: str, what: str, at: Node, tactics: Sequence[str], default: str) -> str:
        """Declares a site. `what` must not depend on the tactics of other sites; equal ones are numbered."""
        key = self.next_key(rewrite, what)
        self._alike[key.rpartition("-")[0]] += 1
        return self._decide(Site(key, what, query.source_line(at.location), (LEAVE, *tactics), default, rewrite))

    def next_key(self, rewrite: str, what: str) -> str:
        stem = f"{slug(rewrite)}-{hashlib.sha256(what.encode()).hexdigest()[:6]}"
        return f"{stem}-{self._alike[stem] + 1}"

    def switch(self, rewrite: str, source: str = "") -> bool:
        """A site that turns one rewrite on or off in the whole program."""
        site = Site(slug(rewrite), f"{rewrite}, everywhere", source, (LEAVE, ON), ON, rewrite)
        return self._decide(site) != LEAVE

    def draft(self) -> "Log":
        """For one pass to write in. Its sites are numbered on from these."""
        draft = copy.copy(self)
        draft.fired, draft.declined, draft.sites, draft._alike = [], [], {}, self._alike.copy()
        return draft

    def accept(self, draft: "Log", switched: bool) -> bool:
        """If `switched`, each name that fired gets a switch, and the draft counts only if all are on."""
        self.declined += draft.declined
        allowed = [self.switch(event.rewrite, event.source) for event in draft.fired if switched]
        if all(allowed):
            self.fired += draft.fired
            self.sites.update(draft.sites)
            self._alike = draft._alike
        return all(allowed)

    def fork(self, pins: Mapping[str, str], binding: bool = True) -> "Log":
        return Log(pins, list(self.fired), list(self.declined), dict(self.sites), self._alike.copy(), binding)

    def _decide(self, site: Site) -> str:
        chosen = self.pins.get(site.key, site.chosen)
        if chosen not in site.tactics and not self.binding:
            chosen = site.chosen
        if chosen not in site.tactics:
            raise TacticError(
                f'{site.key} = "{chosen}" is no tactic of that site. Choose from: {", ".join(site.tactics)}'
            )
        return self.sites.setdefault(site.key, replace(site, chosen=chosen)).chosen


def is_schedule(key: str) -> bool:
    return key.startswith(f"{SCHEDULE}-")


def described(node: Node) -> str:
    return f"{node.kind} of {node.type.element}{list(node.shape)}"


def slug(rewrite: str) -> str:
    return re.sub(r"\W+", "-", rewrite.lower())


def noun(anchor: Node) -> str:
    return "FFT" if anchor.kind is Kind.FFT else anchor.kind
