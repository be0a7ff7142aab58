"""The default build: which recipes are tried, in which order, and when that stops."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from jaxlib.mlir import ir

from hlotool import background
from hlotool.driver import cost
from hlotool.driver.collecting import collector_paused
from hlotool.driver.cost import Candidate
from hlotool.driver.counting import Counts
from hlotool.driver.outcome import REWRITE, Outcome, concluded
from hlotool.driver.recipe import Recipe
from hlotool.driver.rewriting import would_differ
from hlotool.driver.search import Budget, Heat, Standing, search
from hlotool.driver.verification.inspector import Inspector
from hlotool.driver.workbench import Workbench, identity_of
from hlotool.errors import TacticError
from hlotool.kernels.description import Kernel
from hlotool.rewrite.fft.merge_ffts import merge_ffts
from hlotool.rewrite.passes import removing_work
from hlotool.settings import LEAVE, PROGRAM, Settings
from hlotool.target import cores
from hlotool.xla.compiling.compiler import Compiler, in_new_context
from hlotool.xla.custom_calls import generated
from hlotool.xla.devices.peers import ALONE, Peers

_MOST_BUILDS, _MOST_COMPILED_OPS = 10, 6000
_SIMPLER_UNLESS = 0.8  # of the simpler plan's stored bytes


@dataclass
class Shortlist:
    chosen: Candidate
    tried: list[Candidate] = field(default_factory=list)  # one for each program that was built and admitted
    has_kernels: bool = False  # whether some candidate with kernels was admitted

    @property
    def runner_up(self) -> Candidate | None:
        return self.tried[-1] if self.tried else None


def optimize(module: ir.Module, compiler: Compiler, settings: Settings, inspector: Inspector | None = None) -> Outcome:
    """Chooses by counts, and caches nothing."""
    bench = Workbench(module, compiler, settings, compiler.target.cache_bytes)
    found = shortlist(bench, inspector)
    return concluded(bench, found.chosen, found.runner_up)


def shortlist(
    bench: Workbench, inspector: Inspector | None = None, met: Peers | None = None, stops_early: bool = True
) -> Shortlist:
    """Compiles the original and then the likeliest gains. `met` are the hosts, if all are known to be building it."""
    found, original = Shortlist(bench.original), bench.original
    _compile_original(bench)
    has_kernels = _agree_on_kernels(bench, inspector, met)

    def of_each_plan(standing: Standing, recipe: Recipe) -> Iterator[Heat]:
        plans = [_likeliest(bench, recipe).plan] if stops_early and _graphs_decide(bench, recipe) else bench.plans
        for plan, following in zip(plans, [*plans[1:], None], strict=True):
            yield [standing.best, planned := replace(recipe, plan=plan)]
            built = standing.entrants[1]
            if built and built.log.has(merge_ffts.name) and cost.needs_more_scratch(built, original):
                # A merged FFT can need one more whole array, which should not cost the program its other rewrites.
                yield [standing.best, planned.without([merge_ffts.name], built.log)]
                built = standing.entrants[1]
            if built and built.log.fired and identity_of(built) not in map(identity_of, found.tried):
                found.tried.append(built)
            if not following or (built and not would_differ(built.log, plan, following)):
                return

    def heats(standing: Standing) -> Iterator[Heat]:
        plain, has_fft = Recipe(bench.plans[0]), original.hlo.count("fft") > 0
        if bench.sources.has_localized():
            yield from of_each_plan(standing, replace(plain, kernels=has_kernels, is_localized=True))
            if stops_early and standing.best is not original and not has_fft:
                return  # the other plans would mostly rearrange the exchanges that it has removed
        if has_kernels:
            before = standing.best
            yield from of_each_plan(standing, replace(plain, kernels=True))
            has_won = standing.best is not before and standing.best.has_kernels
            if has_won and (bench.settings.kernels or (stops_early and not inspector)):
                return  # those have the other rewrites too
        tried = len(found.tried)
        yield from of_each_plan(standing, plain)
        if standing.best is original and found.tried[tried:] and not bench.settings.insists:
            # Where a bundle lost, its rewrites that always remove work get one more try without the others.
            fired = set(found.tried[tried].log.rewrites)
            if fired & removing_work() and fired - removing_work():
                yield [original, bench.without(plain, fired - removing_work())]

    if bench.plans and bench.sources.as_written():
        found.chosen = search(bench, heats, Counts(bench, inspector), _budget(bench))
        if not has_kernels and original.hlo.count("fft"):
            bench.notes.decline(bench.why_no_kernels())
    found.has_kernels = any(candidate.has_kernels for candidate in found.tried)
    return found


def follow(bench: Workbench, pins: Mapping[str, str], is_binding: bool) -> Candidate:
    """Compiles the original and what the pins ask for, whatever it costs."""
    if (whole := pins.get(PROGRAM)) not in (None, LEAVE, REWRITE):
        raise TacticError(f'{PROGRAM} = "{whole}" is no tactic of that site. Choose from: {LEAVE}, {REWRITE}')
    original, recipe = bench.compile_original().original, bench.pinned(pins, is_binding)
    if whole == LEAVE:
        return original
    if recipe.kernels and bench.suits_kernels():
        generated.works(original.target)
    if isinstance(built := bench.build(recipe), str):
        return original
    if reason := cost.why_unsafe(built, original, bench.compiler):
        bench.notes.fail(f"the pinned tactics were not used, because {reason}", pins=pins)
        return original
    return built


def _compile_original(bench: Workbench) -> None:
    """On one CPU device, nothing that XLA finds affects the first candidate. So another core starts on that."""
    if not (bench.plans and _is_one_cpu(bench) and cores() > 1):
        bench.compile_original()
        return

    def rewritten() -> list[Kernel]:
        has_kernels = bench.suits_kernels() and not generated.fault(bench.original.target)
        rewriting = bench.rewrite(_likeliest(bench, Recipe(bench.plans[0], has_kernels)))
        return rewriting.kernels if rewriting else []

    apart = in_new_context(bench.original.module)  # a context serves one thread at a time
    with (
        collector_paused(),
        background.running(rewritten) as kernels,
        background.running(lambda: generated.register(kernels.result())),
    ):
        bench.compile_original(apart)
        kernels.result()


def _agree_on_kernels(bench: Workbench, inspector: Inspector | None, met: Peers | None) -> bool:
    """Unless they are asked for, a GPU must be there to check them, and hosts must be there to agree."""
    target, peers = bench.original.target, inspector.peers if inspector else met
    may_try = bench.settings.kernels or inspector or (not target.is_checked and (met or not target.spans_hosts))
    return bool(may_try) and all((peers or ALONE).gather(bench.suits_kernels() and generated.works(target)))


def _budget(bench: Workbench) -> Budget:
    """A large program gets fewer builds. On one CPU device the first has every rewrite that the others have."""
    affordable = _MOST_COMPILED_OPS // sum(map(len, bench.original.hlo.computations.values()))
    return Budget(builds=min(max(affordable, 1), _MOST_BUILDS) if _is_one_cpu(bench) else _MOST_BUILDS)


def _is_one_cpu(bench: Workbench) -> bool:
    return bench.original.target.platform == "cpu" and len(bench.original.target.devices) == 1


def _graphs_decide(bench: Workbench, recipe: Recipe) -> bool:
    return recipe.kernels and bench.original.target.has_cache and not bench.settings.insists


def _likeliest(bench: Workbench, recipe: Recipe) -> Recipe:
    """With the plan that stores least. That decides between tiles and none."""
    best = bench.rewrite(recipe)
    for plan in bench.plans[1:]:
        if best and best.kernels and would_differ(best.log, best.recipe.plan, plan):
            other = bench.rewrite(replace(recipe, plan=plan))
            best = other if other and other.stored <= _SIMPLER_UNLESS * best.stored else best
    return best.recipe if best else recipe
