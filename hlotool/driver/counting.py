"""Judges candidates by their counted cost, and on a GPU has their kernels checked on the device first."""

from collections.abc import Sequence
from dataclasses import dataclass

from hlotool.driver import cost
from hlotool.driver.collecting import collector_paused
from hlotool.driver.cost import Candidate
from hlotool.driver.recipe import Recipe
from hlotool.driver.rewriting import LEAST_GAIN, Rewriting
from hlotool.driver.search import Verdict
from hlotool.driver.verification.inspector import Inspector
from hlotool.driver.workbench import Workbench
from hlotool.kernels.calls import declared_in


@dataclass
class Counts:
    bench: Workbench
    inspector: Inspector | None = None

    def why_not_compile(self, rewriting: Rewriting) -> str | None:
        original = self.bench.original
        if self.bench.settings.insists or not original.runs or rewriting.may_repay(original.cost):
            return None
        return f"it could not save {LEAST_GAIN:.0%} of the counted cost, so it was not compiled"

    def admits(self, recipe: Recipe, built: Candidate | None) -> bool:
        if not (self.inspector and recipe.kernels):
            return built is not None
        with self.bench.notes.guarding("generated kernels", pins=recipe.pins):
            timed = self.inspector.costs(declared_in(built.module) if built else None)
            assert built is not None
            built.adjustments.timed_kernels.update(timed)
            return True
        return False

    def race(self, rivals: Sequence[Candidate]) -> Verdict:
        winner = 0
        with self.bench.notes.guarding("counting"), collector_paused():
            for index, rival in enumerate(rivals[1:], 1):
                if not rival.log.fired or rival.executable is rivals[winner].executable:
                    continue
                if reason := self._why_it_loses(rival, rivals[winner]):
                    self.bench.notes.lose(rival.name, reason)
                else:
                    winner = index
            return Verdict([rival.cost for rival in rivals], winner)
        return Verdict([0] * len(rivals), 0)

    def _why_it_loses(self, rival: Candidate, best: Candidate) -> str | None:
        original, compiler = self.bench.original, self.bench.compiler
        if self.bench.settings.kernels and best is original and rival.has_kernels:
            return cost.why_unsafe(rival, original, compiler)
        return cost.why_it_loses(rival, best, original, compiler)
