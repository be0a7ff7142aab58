"""What `optimize` prints, and `--only` and `--dump-passes`."""

import re
from pathlib import Path

import pytest
from cli_support import NEGATE, assert_refused, hlotool_cli  # noqa: F401

from hlotool.rewrite import passes

# The first two FFTs cancel, and the last two merge.
MODEL = """
func.func @main(%x: C) -> C {
  %0 = stablehlo.fft %x, type = FFT, length = [100] : (C) -> C
  %1 = stablehlo.fft %0, type = IFFT, length = [100] : (C) -> C
  %2 = stablehlo.sine %1 : C
  %3 = stablehlo.fft %2, type = FFT, length = [100] : (C) -> C
  %4 = stablehlo.transpose %3, dims = [1, 0] : (C) -> D
  %5 = stablehlo.fft %4, type = FFT, length = [60] : (D) -> D
  %6 = stablehlo.transpose %5, dims = [1, 0] : (D) -> C
  return %6 : C
}
""".replace("C", "tensor<60x100xcomplex<f32>>").replace("D", "tensor<100x60xcomplex<f32>>")


@pytest.fixture
def optimize(hlotool_cli):
    def run(*arguments, text=MODEL):
        Path("model.mlir").write_text(text)
        return hlotool_cli("optimize", "model.mlir", "--target", "cpu", *arguments)

    return run


def named(ran):
    return re.findall(r"^  - .* \((.*)\)$", ran.out, re.MULTILINE)


def test_the_summary_is_short_and_plain(optimize):
    ran = optimize()
    lines = ran.out.splitlines()
    assert len(lines) <= 15 and lines[0] == "Rewritten for 1 × cpu."
    assert "  - Removes an FFT and the inverse that undoes it (cancel FFTs)" in lines
    assert re.search(r"memory traffic +[\d.]+ KiB → [\d.]+ KiB, \d+% less", ran.out)
    assert lines[-1] == "Wrote model.opt.mlir. -v shows more."

    verbose = optimize("-v").out
    for jargon in ("cancel-ffts", "merge-ffts-", "Tactics", "modelled cost"):
        assert jargon in verbose and jargon not in ran.out
    assert not re.search(r"\de\+\d", ran.out + verbose)


def test_profile_and_savings_are_given_on_request(optimize):
    out = optimize("--profile").out
    assert "Timed on random inputs" in out.splitlines()[0] and re.search(r"model\.mlir:\d+ +[\d.]+ [µm]s", out)
    assert "What each saved" not in optimize("-v").out and "What each saved" in optimize("--savings").out


def test_an_unchanged_program_gets_no_table_of_ratios(optimize):
    lines = optimize(text=NEGATE).out.splitlines()
    assert lines == ["Left as it is for 1 × cpu: no rewrite applies.", "Wrote model.opt.mlir. -v shows more."]
    verbose = optimize("-v", text=NEGATE).out
    assert "memory bytes" in verbose and "1.00" not in verbose and "ratio" not in verbose


def test_only_runs_the_named_rewrites_and_is_cached_apart(optimize, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", "cache")
    both = {"cancel FFTs", "merge FFTs"}
    assert set(named(optimize())) >= both
    assert named(optimize("--only", "cancel-ffts")) == ["cancel FFTs"]
    assert Path("model.opt.mlir").read_text().count("stablehlo.fft") == 2
    assert named(optimize("--only", "Merge FFTs")) == ["merge FFTs"]
    assert Path("model.opt.mlir").read_text().count("stablehlo.fft") == 3
    assert set(named(optimize("--only", "merge-ffts", "--only", "cancel-ffts"))) == both
    assert "no rewrite applies" in optimize("--only", "hoist").out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cancel"], ["no rewrite named 'cancel'", "cancel-ffts"]),
        (["collapse-views"], ["no rewrite named"]),
        (["overlap"], ["overlap is for another --target"]),
        (["cancel-ffts", "--exact"], ["cancel FFTs reorders arithmetic"]),
        (["prune", "--tactics", "model.toml"], ["--only or --tactics, not both"]),
    ],
)
def test_only_refuses_what_could_not_fire(optimize, arguments, words):
    assert_refused(optimize("--only", *arguments), *words)
    assert not Path("model.opt.mlir").exists()


def test_help_lists_each_rewrite(hlotool_cli):
    text = "".join(hlotool_cli("optimize", "--help").out.split())
    for name, purpose in passes.purposes().items():
        assert passes.slug(name) + "".join(purpose.split()) in text


def test_dumps_show_each_change_and_replace_only_earlier_dumps(optimize):
    (folder := Path("passes")).mkdir()
    for name in ("099-prune.graph", "notes.graph"):
        (folder / name).write_text("old")
    ran = optimize("--only", "cancel-ffts", "--dump-passes", folder)
    *dumps, kept = sorted(folder.iterdir())
    assert kept.name == "notes.graph" and f"{len(dumps)} graphs in passes" in ran.out
    assert [path.name[:3] for path in dumps] == [f"{number:03}" for number in range(len(dumps))]
    assert dumps[0].name.startswith("000-before-")

    at = next(index for index, path in enumerate(dumps) if path.name[4:] == "cancel-ffts.graph")
    before, after = (path.read_text() for path in dumps[at - 1 : at + 1])
    assert "= ifft" in before and "= ifft" not in after
    assert "= sine %0 : complex<f32>[60,100]  # model.mlir:5\n" in after


def test_a_cached_build_dumps_the_same(optimize, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    found = []
    for folder in map(Path, ("cold", "warm")):
        optimize("--cache-dir", "cache", "--dump-passes", folder)
        found.append({path.name: path.read_text() for path in folder.iterdir()})
    assert found[0] == found[1] and len(found[0]) > 2


def test_dumps_need_a_folder(optimize):
    assert_refused(optimize("--dump-passes", "model.mlir"), "cannot write dumps in model.mlir")
