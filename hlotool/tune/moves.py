"""The changes to a recipe that a race tries, because no count can tell whether they pay."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hlotool.driver.cost import Candidate
from hlotool.driver.recipe import Recipe
from hlotool.driver.workbench import Workbench
from hlotool.rewrite.collectives.local_copies import exchange_by_copies
from hlotool.rewrite.collectives.overlap import overlap_exchanges
from hlotool.rewrite.passes import GENERATING, by_suspicion


@dataclass(frozen=True)
class Move:
    """It applies alike to a program and to its copy with fewer trips."""

    dropped: tuple[str, ...] = ()
    added: str = ""

    def applied(self, recipe: Recipe | None, bench: Workbench) -> Recipe:
        recipe = recipe or Recipe(bench.plans[0])
        if self.added in GENERATING:
            return replace(recipe, kernels=True)
        return recipe.taking(self.added) if self.added else bench.without(recipe, self.dropped)


def salvages(loser: Candidate) -> Iterator[Move]:
    """Drops each rewrite alone, the likeliest to do harm first, and then all that trade one cost for another."""
    trading, removing = by_suspicion(loser.log.rewrites)
    if len(loser.log.rewrites) > 1:
        yield from (Move((name,)) for name in (*trading, *removing))
    if len(trading) > 1 and removing:
        yield Move(tuple(trading))


def ventures(counted: Candidate, has_kernels: bool) -> list[Move]:
    """On a GPU: kernels or XLA's own code, whichever the counts passed over, and other ways to exchange."""
    target, found = counted.target, []
    if has_kernels and target.is_checked:
        found += [Move((name,)) for name in GENERATING if counted.log.has(name)] or [Move(added=GENERATING[0])]
    if any(launch.opcode == "all-to-all" for launch in counted.traffic.launches):
        passes = (overlap_exchanges, exchange_by_copies)
        found += [Move(added=step.name) for step in passes if getattr(target, step.suits)]
    return found
