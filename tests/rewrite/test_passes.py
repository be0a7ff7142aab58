"""The pass type and the registry, with graphs in and out as text."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from ir_support import ROUND_TRIP, lifted

from hlotool.ir import ValueType, rebuild
from hlotool.ir.printer import printed
from hlotool.ir.verifier import InvalidGraph
from hlotool.rewrite import passes
from hlotool.rewrite.common import Context, helper, rewrite
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.common.pass_type import watching
from hlotool.rewrite.fft.cancel_ffts import cancel_ffts
from hlotool.target import CPU, GPU

DOCS = Path(__file__).parents[2] / "docs"
BEFORE = """\
block(%0: complex<f32>[6,10])
  %1 = fft %0 axes=[1] : complex<f32>[6,10]
  %2 = ifft %1 axes=[1] : complex<f32>[6,10]
  %3 = sine %2 : complex<f32>[6,10]
  return %3
"""
AFTER = """\
block(%0: complex<f32>[6,10])
  %1 = sine %0 : complex<f32>[6,10]
  return %1
"""


@pytest.fixture
def graph():
    with lifted(ROUND_TRIP) as graph:
        yield graph


@rewrite("drop sines", suits="overlaps_exchanges")
def drop_sines(graph, context):
    """Removes each sine."""

    def drop(build, node, new):
        if node.name != "stablehlo.sine":
            return None
        context.fire("it is gone", node)
        return new(node.operands[0])

    return rebuild(graph, drop)


def test_a_proposal_changes_and_records_nothing(graph):
    context = Context(Plan(CPU), Log(), graph)
    proposal = cancel_ffts.propose(graph, context)
    assert (printed(graph), printed(proposal.graph)) == (BEFORE, AFTER)
    assert proposal.log.has("cancel FFTs") and context.log == Log()


def test_applying_records_the_event_and_the_switch_and_tells_watchers(graph):
    context, seen = Context(Plan(CPU), Log(), graph), []
    with watching(lambda name, *graphs: seen.append((name, *map(printed, graphs)))):
        after = cancel_ffts.apply(graph, context)
        assert cancel_ffts.apply(after, context) is after
    assert seen == [("cancel FFTs", BEFORE, AFTER)]
    assert len(context.log.fired) == 1 and context.log.chosen == {"cancel-ffts": "on"}


@pytest.mark.parametrize(
    ("plan", "pins"),
    [(Plan(CPU, exact=True), {}), (Plan(CPU, only=frozenset(["prune"])), {}), (Plan(CPU), {"cancel-ffts": "none"})],
    ids=["exact", "only another", "pinned off"],
)
def test_a_pass_that_is_left_out_changes_nothing(graph, plan, pins):
    log = Log(pins)
    assert cancel_ffts.apply(graph, Context(plan, log, graph)) is graph
    assert not log.fired and log.chosen == pins


def test_a_new_pass_is_one_line_in_the_registry(graph, monkeypatch):
    monkeypatch.setattr(passes, "PER_DEVICE", (*passes.PER_DEVICE, drop_sines))
    assert passes.purposes()["drop sines"] == "Removes each sine"
    assert printed(passes.apply_plan(graph, Plan(CPU), Log())) == AFTER  # it does not suit a CPU

    log = Log()
    assert printed(passes.apply_plan(graph, Plan(GPU), log)) == "block(%0: complex<f32>[6,10])\n  return %0\n"
    assert log.chosen == {"cancel-ffts": "on", "drop-sines": "on"}


def test_the_suite_verifies_the_graph_after_every_pass(graph):
    @helper("break")
    def breaking(graph, context):
        """Gives each op the wrong shape."""

        def misshape(build, node, new):
            wrong = build.copy(node, [*map(new, node.operands)])
            wrong.type = ValueType((7, 10), node.type.element)
            return wrong

        return rebuild(graph, misshape)

    with pytest.raises(InvalidGraph, match="after break, <fft"):
        breaking.apply(graph, Context(Plan(CPU), Log(), graph))


def tables(page):
    """Each row that starts with a name in backticks, by its table's column titles."""
    for table in re.findall(r"^(?:\|.*\n)+", page, re.MULTILINE):
        titles, _, *rows = ([cell.strip() for cell in line.strip("|").split(" | ")] for line in table.splitlines())
        yield from (dict(zip(titles, row, strict=True)) for row in rows if row[0].startswith("`"))


def test_the_manual_lists_exactly_the_registry():
    rows = list(tables((DOCS / "rewrites.md").read_text()))
    listed = [
        (column, row[column].strip("`"), row["Purpose"], row["Target"], row["Exact"].split(",")[0])
        for row in rows
        for column in row.keys() & {"Rewrite", "Helper"}
    ]
    machines = {"CPU": replace(CPU, cache_bytes=1 << 20), "GPU": GPU}
    registered = []
    for step in passes.registered():
        suited = [name for name, machine in machines.items() if step.is_available(Plan(machine))]
        facts = ("any" if len(suited) == len(machines) else ", ".join(suited), "yes" if step.exact else "no")
        registered += [("Helper" if step.is_helper else "Rewrite", *named, *facts) for named in step.purposes.items()]
    assert sorted(listed) == sorted(registered)
    assert sorted(row["Name"].strip("`") for row in rows if "Name" in row) == sorted(passes.purposes())


def test_the_manual_names_only_files_that_exist():
    root = DOCS.parent
    for page in [root / "README.md", *DOCS.glob("*.md")]:
        for path in re.findall(r"`((?:[a-z_]+/)+(?:\w+\.py)?)`", page.read_text()):
            folders = (root, root / "tests", root / "hlotool", root / "hlotool" / "rewrite")
            assert any((folder / path).exists() for folder in folders), f"{page.name} names {path}"
