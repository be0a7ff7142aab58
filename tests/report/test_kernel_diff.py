"""A report shows what each generated kernel does."""

import json
from pathlib import Path

import jax.numpy as jnp
from support import grid, noise, parsed, shaped

import hlotool
from hlotool.report.diff import from_mlir, rows

SAMPLE = (Path(__file__).parents[1] / "samples" / "kernels_format_2.mlir").read_text()


def changes(*texts):
    diff = rows.compare(*(from_mlir.structure(parsed(text)) for text in texts))
    return [row for row in diff.rows if row.status != "same"]


def test_every_format_shows_a_kernels_ops_in_place_of_its_call():
    report = hlotool.jit(lambda x: jnp.fft.fft(x).real.max(-1), kernels=True).report(noise((20, 30)))
    for diff in map(json.dumps, json.loads(report.to_json())["diffs"].values()):
        assert all(words in diff for words in ("kernel(", "load.real in0[30*i1 + 0:30]", "length=30", "reduce.maximum"))
        assert "custom_call" not in diff
    assert "reduce.maximum" in report.to_markdown() and "reduce.maximum" in report.to_html()


def test_a_gpus_report_shows_no_ptx(h100s):
    x = shaped((200, 300), "complex64", grid(1, 1, h100s))
    diffs = json.loads(hlotool.jit(jnp.fft.fft, kernels=True).report(x).to_json())["diffs"]
    assert all("length=300" in diff and ".entry" not in diff for diff in map(json.dumps, diffs.values()))


def test_a_kernel_that_cannot_be_read_stays_a_call():
    assert not changes(SAMPLE, SAMPLE)
    assert any("custom_call" in (row.after or "") for row in changes(SAMPLE, SAMPLE.replace('"[2,', '"[99,')))
