"""Makes reports: of what the pipeline did, and of any two programs."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxlib.mlir import ir

from hlotool.driver.cost import Candidate, Ranking
from hlotool.driver.outcome import Outcome
from hlotool.report import flow, left_alone
from hlotool.report.counting import CountedHlo
from hlotool.report.diff import from_hlo, from_kernels, from_mlir, rows
from hlotool.report.hints import hints
from hlotool.report.model import COUNTED, TIMED, Details, Figure, Findings, Profile, Remark, Saving, Tactics
from hlotool.report.report import Report
from hlotool.report.savings import savings
from hlotool.report.wording import change, raced, timing
from hlotool.rewrite.common.log import Event
from hlotool.rewrite.memory.tiling import tile
from hlotool.settings import Settings
from hlotool.xla.compiling.compiler import Compiler

_HEADLINE = ("memory_bytes", "wire_bytes", "scratch_bytes", "collectives", "kernels")
_MOST_WARNINGS = 3
_CPU_NOTE = "Tiling adds kernels and memory traffic, but that traffic stays in the CPU's cache, where it costs less."


@dataclass(frozen=True)
class Side:
    """One of two programs. It has StableHLO, optimized HLO, or both."""

    name: str
    module: ir.Module | None
    program: CountedHlo | None
    why_uncompiled: str = ""

    @classmethod
    def of(cls, name: str, candidate: Candidate) -> "Side":
        return cls(name, candidate.module, CountedHlo(candidate.text, candidate.hlo, candidate.traffic))


def of_outcome(
    outcome: Outcome,
    name: str,
    compiler: Compiler,
    settings: Settings,
    with_savings: bool = False,
    profile: Profile | None = None,
) -> Report:
    """Compiles nothing, unless `with_savings`."""
    before, after = Side.of(name, outcome.original), Side.of(name, outcome.chosen)
    findings, saved = _findings(outcome, before, after, profile), savings(outcome, compiler, settings, with_savings)
    if profile:
        verdict = f"{findings.verdict} {timing(profile, outcome.is_rewritten)}"
        findings = replace(findings, verdict=verdict, profile=profile)
    return Report(findings, lambda: _details(before, after, saved))


def without_compiling(outcome: Outcome, name: str) -> tuple[Findings, Details]:
    """Leaves out what each rewrite saved, so as not to delay a program that is waiting to run."""
    before, after = Side.of(name, outcome.original), Side.of(name, outcome.chosen)
    return _findings(outcome, before, after), _details(before, after, []) if outcome.is_rewritten else Details()


def _findings(outcome: Outcome, before: Side, after: Side, profile: Profile | None = None) -> Findings:
    original, chosen = outcome.original, outcome.chosen
    figures = [*_figures(before, after), Figure("cost", "modelled cost", "cost", original.cost, chosen.cost)]
    target, race = chosen.target.description, outcome.race
    if outcome.is_rewritten:
        verdict = f"Rewritten for {target}: {_changes(figures)}."
        if race and race.seconds:
            verdict = f"Rewritten for {target}: {raced(race)}. Counted: {_changes(figures, basis='')}."
    elif race and race.seconds:
        verdict = f"Left as it is for {target}: its best rewrite was {raced(race)}."
    elif outcome.lost or outcome.failure:
        verdict = f"Left as it is for {target}: no rewrite beats it."
    else:
        verdict = f"Left as it is for {target}: no rewrite applies."
    notes = [f"{outcome.failure[0].upper()}{outcome.failure[1:]}."] if outcome.failure else []
    if chosen.traffic.kernels > original.traffic.kernels and chosen.log.has(tile.name):
        notes.append(_CPU_NOTE)
    if race and not race.seconds and outcome.is_rewritten:
        notes.append(f"It was not raced against the original, because {race.how}.")
    notes += _guesses(before, after)
    notes += map(_spared, outcome.spared_warnings[:_MOST_WARNINGS])
    return Findings(
        before.name,
        target,
        "rewritten" if outcome.is_rewritten else "unchanged",
        verdict,
        figures,
        notes,
        fired=_remarks(chosen.log.fired),
        declined=_remarks(outcome.declined),
        lost=[Remark(plan, reason) for plan, reason in outcome.lost],
        hints=hints(after.program) if after.program else [],
        tactics=[_tactics(ranking) for ranking in outcome.sites if len(outcome.sites) > 1 or ranking.costs],
        left_alone=left_alone.find(outcome, profile),
    )


def _spared(warning: str) -> str:
    first = textwrap.shorten(warning.partition(". ")[0], 200, placeholder="…")
    return f'XLA warned about the original, and not about the rewritten program, which is what runs: "{first}".'


def of_uncompiled(name: str, target: str, reason: str) -> Report:
    verdict = f"Left as it is: {reason}."
    note = "Rewrites are chosen by compiling them, so none was tried."
    return Report(Findings(name, target, "uncompiled", verdict, notes=[note]), Details)


def of_pair(before: Side, after: Side, target: str) -> Report:
    details, figures = _details(before, after, []), _figures(before, after)
    notes = [f"{side.name} was not compiled: {side.why_uncompiled}." for side in (before, after) if not side.program]
    if any(side.program and not side.program.has_scratch for side in (before, after)):
        notes.append("HLO text does not say how much scratch memory it needs.")
    if notes and not (before.program and after.program):
        status, verdict = "uncompiled", "The compiled programs cannot be compared."
    elif details.diffs["hlo"].has_changes:
        status, verdict = "changed", f"The compiled program changed: {_changes(figures)}."
    elif any(diff.has_changes for diff in details.diffs.values()):
        status, verdict = "changed", "The StableHLO changed, and compiles to the same program."
    else:
        status, verdict = "same", "No structural change."
    notes += _guesses(before, after)
    found = hints(after.program) if after.program else []
    title = f"{before.name} → {after.name}"
    return Report(Findings(title, target, status, verdict, figures, notes, hints=found), lambda: details)


def _guesses(*sides: Side) -> list[str]:
    is_guessed = any(side.program and side.program.traffic.guesses_trips for side in sides)
    return ["These counts are a guess: XLA does not know the trips of a loop, so it is counted once."] * is_guessed


def _figures(before: Side, after: Side) -> list[Figure]:
    sides = [side.program.counts if side.program else None for side in (before, after)]

    def figure(key: str, label: str, unit: str) -> Figure:
        old, new = (None if side is None else side.collectives.get(key, getattr(side, key, 0)) for side in sides)
        return Figure(key, label, unit, old, new)

    if not any(sides):
        return []
    kinds = sorted({kind for side in sides if side for kind, count in side.collectives.items() if count})
    old, new = (None if side is None else sum(side.collectives.values()) for side in sides)
    return [
        figure("kernels", "kernels", "count"),
        figure("ffts", "  FFTs", "count"),
        figure("transposes", "  transposes", "count"),
        figure("passes", "passes over memory", "passes"),
        figure("memory_bytes", "memory bytes", "bytes"),
        figure("wire_bytes", "wire bytes", "bytes"),
        Figure("collectives", "collectives", "count", old, new),
        *(figure(kind, f"  {kind}", "count") for kind in kinds),
        figure("argument_bytes", "arguments", "bytes"),
        figure("output_bytes", "outputs", "bytes"),
        figure("scratch_bytes", "scratch", "bytes"),
    ]


def _changes(figures: list[Figure], basis: str = f" ({COUNTED}, not timed)") -> str:
    by_key = {figure.key: figure for figure in figures}
    changes = []
    for figure in (by_key[key] for key in _HEADLINE if key in by_key):
        old, new = figure.before, figure.after
        if old is not None and new is not None and abs(new - old) > 0.005 * old:
            shown = f"{old:,} → {new:,}" if figure.unit == "count" else change(old, new)
            changes.append(f"{figure.label} {shown}")
    return f"{', '.join(changes[:3])}{basis}" if changes else "its counts are the same"


def _details(before: Side, after: Side, saved: list[Saving]) -> Details:
    diffs = {}
    if before.module is not None and after.module is not None:
        diffs["stablehlo"] = rows.compare(from_mlir.structure(before.module), from_mlir.structure(after.module))
    if before.program and after.program:
        sides = (before.program, before.module), (after.program, after.module)
        old, new = (from_hlo.structure(p.hlo, p.sources, from_kernels.declared_in(module)) for p, module in sides)
        diffs["hlo"] = rows.compare(old, new)
    flows = {key: flow.steps_of(side.program) for key, side in (("before", before), ("after", after)) if side.program}
    return Details(diffs, flows, saved)


def _remarks(events: Sequence[Event]) -> list[Remark]:
    return [Remark(event.rewrite, event.text, event.source, times) for event, times in Counter(events).items()]


def _tactics(ranking: Ranking) -> Tactics:
    site = ranking.site
    costs = {tactic: ranking.costs.get(tactic) for tactic in site.tactics}
    return Tactics(site.key, site.name, site.source, site.chosen, costs, TIMED if ranking.timed else COUNTED)
