"""What the summary and the page say, and what they leave out."""

import re
from dataclasses import replace
from pathlib import Path

from cli_support import NEGATE
from report_support import report_of

from hlotool.driver import pipeline
from hlotool.driver.cost import NO_GAIN
from hlotool.files import compiling
from hlotool.report import as_html, making, summary, tables, wording
from hlotool.report.model import Details, Profile, Remark, Saving
from hlotool.report.report import findings_of
from hlotool.rewrite.passes import purposes
from hlotool.settings import Settings


def findings(*fired, **changes):
    return replace(findings_of(report_of()), fired=[Remark(name, "it fired") for name in fired], **changes)


def sections(page):
    """The first cell of each row, by the title of its table."""
    tables = re.findall(r"<h2>([^<]*)</h2>\s*<div class=\"scroll\">(.*?)</table>", page, re.DOTALL)
    return {title: re.findall(r"<tr class=\"\w*\">\s*<td[^>]*>(.*?)</td>", rows) for title, rows in tables}


def test_the_summary_has_room_for_the_line_that_names_the_file():
    many = [Remark(name, f"reason {number}") for number, name in enumerate(purposes())]
    full = findings(*purposes(), notes=["A note."] * 9, declined=many, lost=many[:2])
    full = replace(full, figures=[replace(figure, before=8, after=4) for figure in full.figures])
    lines = summary.lines(full)
    assert len(lines) == 14 and all(name in "".join(lines) for name in purposes())
    assert len(summary.lines(replace(full, status="unchanged"))) <= 14


def test_the_summary_credits_no_rewrite_that_tied_with_the_original():
    text = "\n".join(summary.lines(findings("axis order", "prune", lost=[Remark("axis order", NO_GAIN)])))
    assert "(prune)" in text and "axis order" not in text


def test_the_summary_of_an_unchanged_program_says_why():
    lost, declined = [Remark("tiling", NO_GAIN)], [Remark("prune", "most rows remain")] * 2
    assert summary.lines(findings(status="unchanged", lost=lost, declined=declined))[1:] == [
        "  - Tried tiling, but it costs the same as the original",
        "  - Could not use prune: most rows remain",
    ]


def test_declines_are_grouped_and_those_of_unused_rewrites_come_first():
    repeats = [Remark("prune", "most rows remain", f"u.py:1 → lib.py:{line}") for line in range(5)]
    rare = [Remark("prune", f"reason {number}") for number in range(4)]
    found = findings("prune", declined=[*rare, *repeats, Remark("tiling", "no axis suits", "u.py:2")])
    (table,) = (table for table in tables.remarks(found, []) if table.title == "Declined")
    assert table.rows[:2] == [
        ("tiling", "no axis suits", "u.py:2"),
        ("prune", "most rows remain", "u.py:1 → lib.py:0, lib.py:1, lib.py:2 and 2 more"),
    ]
    assert len(table.rows) == 5 and table.rows[-1][1].startswith("and 2 more")
    assert [line for line in summary.lines(found) if "Could not" in line] == [
        "  - Could not use tiling: no axis suits (u.py:2)"
    ]


def test_only_a_timing_is_worded_as_a_factor():
    report = report_of()
    counted = "\n".join([str(report).partition("\n")[2], *summary.lines(findings_of(report))[1:]])
    assert not re.search(r"×\d|\d×|faster|run time|ratio", counted + findings_of(report).verdict)
    assert "modelled" not in findings_of(report).verdict
    timings = [wording.timing(Profile(0.004, after, [], "arguments"), True) for after in (0.002, 0.00401, 0.005)]
    assert [text.rpartition(", ")[2] for text in timings] == ["2.00× faster.", "about the same.", "1.25× slower."]


def test_the_page_lists_a_rewrite_with_no_effect_once():
    saved = [Saving("axis order", "", 0, 0, 0, 0, 0, 1.0), Saving("prune", "", 0, 0, 64, 0, 0, 1.5)]
    lost = [Remark("axis order", NO_GAIN), Remark("axis order + prune + tiling", "it costs 1.10 times as much")]
    found = sections(as_html.render(findings("axis order", "prune", lost=lost), Details(savings=saved)))
    assert found["Rewrites that fired"] == found["What each saved"] == ["prune"]
    assert found["No effect on the compiled program"] == ["axis order"]
    assert found["Compiled, and not chosen"] == ["without prune", "with tiling"]


def test_the_page_of_an_unchanged_program_has_no_ratios(tmp_path):
    (tmp_path / "model.mlir").write_text(NEGATE)
    source, compiler = compiling.open_file(tmp_path / "model.mlir", "cpu")
    page = making.of_outcome(
        pipeline.optimize(source.module, compiler, Settings()), "m", compiler, Settings()
    ).to_html()
    assert ">memory bytes<" in page and ">1.00<" not in page and ">change<" not in page


def test_kernels_keep_their_source_lines_after_rewriting(h100s):
    source, compiler = compiling.open_file(Path(__file__).parents[2] / "examples" / "pencil_ifft.mlir", "h100")
    outcome = pipeline.optimize(source.module, compiler, Settings())
    page = as_html.render(*making.without_compiling(outcome, "m"))
    after = page[page.index("<figcaption>after") :]
    boxes = re.findall(r'<g class="(\w+)".*?class="where"[^>]*>(.*?)</text>', after, re.DOTALL)
    kernels = [where for kind, where in boxes if kind != "edge"]
    assert len(kernels) >= 5 and all(re.fullmatch(r"pencil_ifft\.mlir:\d+", where) for where in kernels), boxes
