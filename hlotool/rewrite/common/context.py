"""What a pass is told, and how it reports."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxlib.mlir import ir

from hlotool.ir import Graph, Node
from hlotool.rewrite.common.log import ON, Log, slug
from hlotool.settings import LEAVE
from hlotool.target import Target

FFT_KERNELS, STENCIL_KERNELS = "FFT kernels", "stencil kernels"


@dataclass(frozen=True)
class Plan:
    """Which passes run, and which take a tactic unless it is pinned. Every plan is correct on every machine."""

    target: Target
    exact: bool = False  # reorder no arithmetic
    idle: frozenset[str] = frozenset()  # passes whose sites are left alone unless pinned
    only: frozenset[str] | None = None  # the rewrites that may fire, if not all
    unknown: frozenset[str] = frozenset()  # rewrites that stay off, since the pins' writer did not have them


@dataclass(frozen=True)
class Context:
    plan: Plan
    log: Log
    written: Graph  # before any pass
    module: ir.Module | None = None  # for the passes that run before partitioning
    decided_ffts: set[tuple[object, object]] = field(default_factory=set)  # origins of pairs that have had a site
    analyses: dict[Hashable, Any] = field(default_factory=dict)  # costly ones, for later passes on the same graph

    # Of the pass that is running.
    name: str = ""
    tactics: Sequence[str] = ()
    earlier: frozenset[str] = frozenset()  # the rewrites that fired before it

    @property
    def target(self) -> Target:
        return self.plan.target

    @property
    def exact(self) -> bool:
        return self.plan.exact

    @property
    def is_idle(self) -> bool:
        return self.name in self.plan.idle

    @property
    def has_kernels(self) -> bool:
        """Whether FFTs will get generated kernels, where their lengths and sizes suit."""
        is_on = self.log.pins.get(slug(FFT_KERNELS), LEAVE if FFT_KERNELS in self.plan.idle else ON) == ON
        return is_on and self.target.smallest_kernel_bytes is not None

    def fire(self, text: str, at: Node, name: str = "") -> None:
        self.log.fire(name or self.name, text, at)

    def decline(self, reason: str, at: Node) -> None:
        self.log.decline(self.name, reason, at)

    def choose(self, what: str, at: Node, tactics: Sequence[str], default: str) -> str:
        """Declares a site, and gives its tactic. `what` goes into its key, so it must never change."""
        assert all(re.sub(r"\d+$", "N", tactic) in self.tactics for tactic in tactics), f"{self.name}: {tactics}"
        if self.plan.only is not None and self.name not in self.plan.only:
            return LEAVE
        return self.log.choose(self.name, what, at, tactics, LEAVE if self.is_idle else default)
