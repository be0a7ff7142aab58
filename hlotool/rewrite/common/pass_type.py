"""A pass: one named change to a graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hlotool import background
from hlotool.ir import Graph, Kind, in_every_block
from hlotool.rewrite.common.context import Context, Plan
from hlotool.rewrite.common.log import ON, Log
from hlotool.rewrite.common.views import collapse_views

SWITCH = (ON,)
"""The tactics of a pass with no sites of its own. One site turns it on or off in the whole program."""

Rewrite = Callable[[Graph, Context], Graph]
Watcher = Callable[[str, Graph, Graph], None]
"""Is given a pass's name, and the graph or block before and after it."""

_watchers: list[Watcher] = []


class Proposal(NamedTuple):
    graph: Graph
    log: Log  # of this pass alone


@dataclass(frozen=True, eq=False)
class Pass:
    name: str  # in reports, tactic files and `--only`
    purpose: str  # one line, for people who do not know the code
    rewrite: Rewrite  # of one block. It returns its argument if it changes nothing
    tactics: Sequence[str] = SWITCH  # that its sites offer, with N for a number
    exact: bool = False  # it reorders no arithmetic
    needs: Sequence[Kind] = ()  # a block with none of these is skipped
    suits: str = ""  # the field of `Target` that must be set, if any
    also_reports: Mapping[str, str] = field(default_factory=dict)  # other names that it fires under, with purposes
    required: bool = False  # `--only` keeps it, since other passes or the result's correctness depend on it
    whole: bool = False  # `rewrite` takes the whole graph, and visits regions itself
    adds_views: bool = False  # they are collapsed afterwards
    xla_option: str = ""  # that a program in which it fired is compiled with

    @property
    def purposes(self) -> dict[str, str]:
        return {self.name: self.purpose, **self.also_reports}

    @property
    def is_helper(self) -> bool:
        """A helper has no tactic, and reports do not name it."""
        return self.required and not self.tactics

    def is_available(self, plan: Plan) -> bool:
        return (not self.suits or bool(getattr(plan.target, self.suits))) and (self.exact or not plan.exact)

    def is_selected(self, plan: Plan) -> bool:
        return not self.is_helper and (plan.only is None or not plan.only.isdisjoint(self.purposes))

    def propose(self, graph: Graph, context: Context, in_regions: bool = True) -> Proposal:
        """What the pass would make of the graph. Nothing is recorded in `context`."""
        background.checkpoint()
        earlier = frozenset(event.rewrite for event in context.log.fired)
        own = replace(context, log=context.log.draft(), name=self.name, tactics=self.tactics, earlier=earlier)

        def in_block(block: Graph) -> Graph:
            has_work = self.whole or not self.needs or any(node.kind in self.needs for node in block.nodes)
            return self.rewrite(block, own) if has_work else block

        if in_regions and self.needs and not graph.has(*self.needs):
            return Proposal(graph, own.log)
        rewritten = in_every_block(graph, in_block) if in_regions and not self.whole else in_block(graph)
        return Proposal(collapse_views(rewritten) if self.adds_views and rewritten is not graph else rewritten, own.log)

    def apply(self, graph: Graph, context: Context, in_regions: bool = True) -> Graph:
        """Takes the proposal, unless the plan leaves the pass out or its switch is pinned off."""
        if not (self.is_available(context.plan) and (self.required or self.is_selected(context.plan))):
            return graph
        if self.name in context.plan.unknown:
            return graph
        rewritten, draft = self.propose(graph, context, in_regions)
        if not context.log.accept(draft, switched=self.tactics is SWITCH) or rewritten is graph:
            return graph
        for watch in _watchers:
            watch(self.name, graph, rewritten)
        return rewritten


def rewrite(name: str, tactics: Sequence[str] = SWITCH, **fields: Any) -> Callable[[Rewrite], Pass]:
    """Makes a pass of a function, whose docstring is its purpose."""
    return lambda function: Pass(name, (function.__doc__ or "").rstrip("."), function, tactics, **fields)


def helper(name: str, **fields: Any) -> Callable[[Rewrite], Pass]:
    """For a pass that prepares the graph for others, or for XLA."""
    return rewrite(name, (), **{"exact": True, "required": True, **fields})


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Calls it after each pass that changes a graph, on any thread."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)
