"""Times the schedules of each large kernel alone, and keeps the winners in the cache for every program."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from hlotool.cache import object_code
from hlotool.cache.key import Key
from hlotool.cache.store import Store
from hlotool.driver.cost import Candidate
from hlotool.driver.counting import Counts
from hlotool.driver.pipeline import Shortlist
from hlotool.driver.recipe import Recipe
from hlotool.driver.rewriting import Rewriting
from hlotool.driver.search import Budget, Heat, Standing, Verdict, search
from hlotool.driver.verification import memory
from hlotool.driver.verification.agreement import Reference
from hlotool.driver.verification.inspector import Inspector
from hlotool.driver.workbench import Screen
from hlotool.errors import Declined
from hlotool.kernels.calls import declared_in
from hlotool.kernels.description import Kernel
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Site
from hlotool.rewrite.kernels.scheduling import site_name
from hlotool.settings import LEAVE, SCHEDULE
from hlotool.target import Target
from hlotool.tune import timing
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.devices.peers import ALONE, Peers
from hlotool.xla.execution.trial import Trial

FIRST_BUILD_SECONDS = 10  # on a GPU
_HEAT_SECONDS = 0.3
_COPIES = 3  # of its arrays that timing a kernel holds


@dataclass
class Winners:
    """By the key of each site."""

    pins: dict[str, str] = field(default_factory=dict)  # that differ from the default
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)  # of the kernel alone, by schedule


def winners(
    candidate: Candidate,
    counts: Counts,
    store: Store | None,
    peers: Peers,
    seconds: float,
    say: Callable[[str], object] = str,
) -> Winners:
    """Those in the cache, and those that are found within the time, the largest kernels first. All hosts must ask."""
    target, found, budget = candidate.target, Winners(), Budget(seconds=seconds)
    sites = {site.name: site for site in candidate.log.sites.values() if site.rewrite == SCHEDULE}
    kernels = (
        [kernel for kernel in declared_in(candidate.module) if site_name(kernel) in sites] if peers.is_first else []
    )
    for kernel in sorted(kernels, key=lambda kernel: -sum(size for _, size in kernel.touches())):
        site, stored = sites[site_name(kernel)], store.get(_key(kernel, target)) if store else None
        result = json.loads(stored) if stored else None
        if result is None and seconds and budget.is_left():
            say(f"Timing the schedules of {kernel}")
            with counts.bench.notes.guarding("timing a kernel's schedules"):
                result = _timed(kernel, site, target, counts.inspector, budget)
                if store and result and budget.is_left():  # else some were not tried
                    store.put(_key(kernel, target), str(kernel), json.dumps(result).encode())
        if result:
            found.seconds[site.key] = result["seconds"]
            found.pins |= {site.key: result["winner"]} if result["winner"] != LEAVE else {}
    return Winners(*peers.gather([found.pins, found.seconds])[0])


def applied(found: Shortlist, counts: Counts, store: Store | None, peers: Peers) -> Shortlist:
    """In a build that is not tuned. Only a GPU's times any, and a CPU's takes what tuning has found before."""
    bench, chosen = counts.bench, found.chosen
    won = winners(chosen, counts, store, peers, FIRST_BUILD_SECONDS if counts.inspector else 0)
    bench.notes.seconds.update(won.seconds)
    if not (won.pins and chosen.recipe):
        return found
    built = bench.build(recipe := chosen.recipe.pinning(won.pins))
    candidate = built if isinstance(built, Candidate) else None
    if not (counts.admits(recipe, candidate) and candidate):
        return found
    return replace(found, chosen=candidate, tried=[candidate if each is chosen else each for each in found.tried])


def _key(kernel: Kernel, target: Target) -> Key:
    parts = {"description": kernel.name, "generator": object_code.generator(), "device": target.devices[0].device_kind}
    return Key(
        "schedule",
        parts
        | (
            {}
            if target.has_own_memory
            else {"processor": f"{object_code.processor()}, {len(target.local_devices)} devices"}
        ),
    )


def _timed(kernel: Kernel, site: Site, target: Target, inspector: Inspector | None, budget: Budget) -> dict | None:
    if not memory.has_room(target, _COPIES * sum(array.bytes for array in kernel.arrays)):
        return None
    bench = _KernelBench(kernel, target, replace(inspector, peers=ALONE) if inspector else None)
    recipes = {tactic: Recipe(Plan(target), pinned=frozenset([(SCHEDULE, tactic)])) for tactic in site.tactics[1:]}
    seconds: dict[str, float] = {}

    def heats(standing: Standing) -> Iterator[Heat]:
        yield [bench.original, *recipes.values()]
        seconds.update((x, cost) for x, cost in zip(site.tactics, standing.costs, strict=True) if cost is not None)
        if standing.best is not bench.original:  # of many, one wins by chance
            yield [bench.original, standing.best]

    best = search(bench, heats, bench, budget)
    return {"winner": dict(best.recipe.pinned)[SCHEDULE] if best.recipe else LEAVE, "seconds": seconds}


class _KernelBench:
    """Builds and judges programs that only call one kernel. Each schedule must give the results of the default one."""

    def __init__(self, kernel: Kernel, target: Target, inspector: Inspector | None) -> None:
        self._kernel, self._devices, self._inspector = kernel, len(target.local_devices), inspector
        self._compiler = ModuleCompiler(Target.of(target.local_devices[:1]))
        self.original = self._compiled(kernel, None)
        trial = timing.trial_of(self.original, None, trusts_callbacks=True)
        if not isinstance(trial, Trial):
            raise Declined(trial)
        self._trial, self._reference = (
            trial,
            Reference(self.original, trial, ALONE, trial.run(self.original.executable)[1]),
        )

    def _compiled(self, kernel: Kernel, recipe: Recipe | None) -> Candidate:
        from hlotool.xla.custom_calls.kernel_trial import calling  # few builds need it

        module = calling(kernel, self._devices)
        return Candidate(module, self._compiler.compile(module), self._compiler.target, recipe=recipe)

    def build(self, recipe: Recipe, screen: Screen) -> Candidate | str:
        return self._compiled(self._kernel.with_knobs(dict(recipe.pinned)[SCHEDULE]), recipe)

    def why_not_compile(self, rewriting: Rewriting) -> str | None:
        return None

    def admits(self, recipe: Recipe, built: Candidate | None) -> bool:
        if built and self._inspector:
            self._inspector.costs(declared_in(built.module))
        return built is not None and not self._reference.mismatch(self._trial.run(built.executable)[1])

    def race(self, rivals: Sequence[Candidate]) -> Verdict:
        return timing.race(self._trial, rivals, _HEAT_SECONDS, ALONE)
