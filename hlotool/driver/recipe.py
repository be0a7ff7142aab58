"""All that decides one candidate."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import ON, Log, slug
from hlotool.rewrite.passes import GENERATING, ON_WHOLE_ARRAYS
from hlotool.settings import LEAVE

KERNELS = frozenset(map(slug, GENERATING))
_LOCALIZING = frozenset(slug(step.name) for step in ON_WHOLE_ARRAYS)


@dataclass(frozen=True)
class Recipe:
    plan: Plan  # which sites take a tactic unless it is pinned
    kernels: bool = False
    is_localized: bool = False  # it starts from the source with the rewrites of whole arrays
    pinned: frozenset[tuple[str, str]] = frozenset()
    is_binding: bool = False  # one site's tactic can change what later ones offer, so only a user's pins must fit

    @property
    def pins(self) -> dict[str, str]:
        return {**dict.fromkeys(sorted(KERNELS), ON if self.kernels else LEAVE), **dict(sorted(self.pinned))}

    def pinning(self, pins: Mapping[str, str]) -> "Recipe":
        """The pins of kernels and of whole-array rewrites become fields."""
        merged = self.pins | dict(pins)
        kernels, localizing = (
            any(merged[key] == ON for key in KERNELS),
            [merged[x] for x in _LOCALIZING & merged.keys()],
        )
        merged = {key: x for key, x in merged.items() if key not in KERNELS or (kernels and x != ON)}
        is_localized = ON in localizing if localizing else self.is_localized
        return replace(self, kernels=kernels, is_localized=is_localized, pinned=frozenset(merged.items()))

    def without(self, rewrites: Collection[str], log: Log) -> "Recipe":
        """`log` is of this recipe's own rewriting, and tells where their sites are."""
        left = {key: LEAVE for key, site in log.sites.items() if site.rewrite in rewrites}
        local = {key: tactic for key, tactic in log.chosen.items() if key in _LOCALIZING}
        plan = replace(self.plan, idle=self.plan.idle.union(rewrites))
        return replace(self, plan=plan).pinning(local | left)

    def taking(self, rewrite: str) -> "Recipe":
        """With the default tactics of a rewrite that it left idle."""
        pinned = frozenset(pin for pin in self.pinned if not pin[0].startswith(slug(rewrite)))
        return replace(self, plan=replace(self.plan, idle=self.plan.idle - {rewrite}), pinned=pinned)

    @property
    def whole_array_pins(self) -> frozenset[tuple[str, str]]:
        """Those that turn a rewrite off. No other pin changes the source."""
        return frozenset((key, tactic) for key, tactic in self.pinned if key in _LOCALIZING and tactic != ON)
