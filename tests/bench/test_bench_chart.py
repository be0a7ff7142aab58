"""`hlotool bench --chart`."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from cli_support import assert_refused, hlotool_cli  # noqa: F401

RELEASED = Path(__file__).parents[1] / "samples" / "release" / "bench.json"


def saved(path, speedups):
    document = json.loads(RELEASED.read_text())
    (like,) = document["workloads"]
    timed = {name: {"timed": {"speedup": dict.fromkeys(("low", "median", "high"), x)}} for name, x in speedups.items()}
    document["workloads"] = [
        like | {"workload": name, "devices": 1, "contenders": {"hlotool": each}} for name, each in timed.items()
    ]
    path.write_text(json.dumps(document))
    return path


def drawn(hlotool_cli, *files):
    ran = hlotool_cli("bench", "--chart", "gains.svg", *(word for file in files for word in ("--from", file)))
    assert (ran.code, ran.out) == (0, "")
    root = ElementTree.parse("gains.svg").getroot()
    bars = [(x.get("class"), float(x.get("x")), float(x.get("width"))) for x in root.findall("{*}rect")[1:]]
    return ["".join(text.itertext()).strip() for text in root.findall("{*}text")], bars


def test_a_released_file_is_drawn(hlotool_cli):
    texts, bars = drawn(hlotool_cli, RELEASED)
    assert {"core", "round_trip, 8 virtual devices", "1.8×"} <= set(texts) and len(bars) == 1


def test_bars_are_sorted_within_suites_on_a_log_axis_and_the_later_file_counts(hlotool_cli, tmp_path):
    first = saved(tmp_path / "a.json", {"newton_loop": 0.5, "coil_sum": 9, "real_filter": 2, "ifft_by_axis": 16})
    texts, bars = drawn(hlotool_cli, first, saved(tmp_path / "b.json", {"coil_sum": 4}))
    assert [text for text in texts if "_" in text] == ["ifft_by_axis", "real_filter", "newton_loop", "coil_sum"]
    assert "core median 2.0×, from 0.50× to 16×" in texts
    assert [width / bars[1][2] for *_, width in bars] == pytest.approx([4, 1, 1, 2], abs=0.02)
    assert bars[2][0] == "loss" and bars[2][1] < bars[1][1]


def test_text_is_escaped(hlotool_cli, tmp_path):
    assert "<b>&" in drawn(hlotool_cli, saved(tmp_path / "a.json", {"<b>\0&": 1}))[0]


@pytest.mark.parametrize(
    ("content", "word"),
    [
        ("{", "not the JSON"),
        ("[]", "not the JSON"),
        ('{"schema_version": 2}', "schema 2"),
        ({}, "no gain"),
        ({"coil_sum": 0}, "not the JSON"),
        ({"coil_sum": "2"}, "not the JSON"),
    ],
)
def test_a_bad_file_is_refused(hlotool_cli, tmp_path, content, word):
    path = tmp_path / "a.json"
    path.write_text(content) if isinstance(content, str) else saved(path, content)
    assert_refused(hlotool_cli("bench", "--from", path, "--chart", "gains.svg"), word)


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["--from", "a.json"], "--chart"),
        (["core", "--from", "a.json", "--chart", "a.svg"], "runs nothing"),
        (["--from", "a.json", "--chart", "a.svg"], "cannot read"),
        (["--chart", "a.png"], ".svg"),
        (["--chart", "no/a.svg"], "no/a.svg"),
        (["calls", "--chart", "a.svg"], "timed gains"),
    ],
)
def test_a_bad_request_is_refused_before_anything_runs(hlotool_cli, arguments, word):
    assert_refused(hlotool_cli("bench", "--target", "cpu", *arguments), word)
