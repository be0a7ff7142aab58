"""One set of findings, in every format."""

import html
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from cli_support import hlotool_cli, round_trip, round_trip_function, round_trip_lowered  # noqa: F401
from markdown_it import MarkdownIt
from programs import pencils
from report_support import optimize, report_of
from support import grid, shaped, sharded

import hlotool
from hlotool.driver.cost import Ranking
from hlotool.errors import HlotoolError
from hlotool.report import making
from hlotool.report.counting import CountedHlo
from hlotool.report.flow import steps_of
from hlotool.report.hints import hints
from hlotool.rewrite.common.log import Event, Site
from hlotool.settings import Settings
from hlotool.xla.compiling.lowered import LoweredCompiler
from hlotool.xla.hlo.sources import Sources


def program_of(function, *args, **options):
    compiled = jax.jit(function, **options).lower(*args).compile()
    return CountedHlo.of_text(compiled.as_text(), "cpu", compiled.memory_analysis())


def test_counts_of_any_compiled_function():
    function, x = round_trip_function()
    before = hlotool.counts(function.lower(x).compile())
    after = hlotool.counts(hlotool.jit(sharded(round_trip, grid())).lower(x).compile())
    block = 8 * 10 * 36 * 4
    sent = block * 2 // 3
    assert (before.collectives["all-to-all"], before.collectives["all-gather"], before.wire_bytes) == (2, 0, 2 * sent)
    assert (after.kernels, after.passes, after.memory_bytes, after.argument_bytes) == (1, 1, 2 * block, block)
    assert not any(after.collectives.values())
    with pytest.raises(KeyError):
        before.collectives["all_gather"]
    with pytest.raises(TypeError, match="compile"):
        hlotool.counts(function.lower(x))


def test_counts_on_a_gpu_include_the_scaling_pass(h100s):
    mesh = grid(4, 2, h100s)
    counts = hlotool.counts(jax.jit(sharded(pencils, mesh)).lower(shaped((64,) * 3, "complex64", mesh)).compile())
    assert (counts.ffts, counts.collectives["all-to-all"], counts.transposes, counts.passes) == (3, 2, 4, 10)


def test_json_has_the_figures_the_rewrites_and_the_diffs():
    report = json.loads(report_of().to_json())
    assert (report["schema"], report["status"]) == (1, "rewritten")
    assert report["figures"]["all-to-all"] == {"before": 2, "after": 0, "unit": "count", "basis": "counted"}
    file, _, line = report["fired"][0]["source"].rpartition(":")
    assert "all_to_all" in Path(file).read_text().splitlines()[int(line) - 1]
    assert max(saving["wire_bytes"] or 0 for saving in report["savings"]) == report["figures"]["wire_bytes"]["before"]
    for key, opcode in (("stablehlo", "all_to_all("), ("hlo", "all-to-all(")):
        assert sum(opcode in (row["before"] or "") for row in report["diffs"][key]["changes"]) == 2


@pytest.mark.parametrize("render", [str, lambda report: report.to_markdown(), lambda report: report.to_html()])
def test_every_format_tells_everything(render):
    site = Site("tiles-1", "the tiles of u", "u.py:7", ("none", "small", "large", "huge"), "small")
    report = report_of(
        sites=[Ranking(site, {"none": 0.004, "small": 0.002, "huge": float("inf")}, timed=True)],
        declined=[Event("merge FFTs", "a barrier lies between", "u.py:9")],
        lost=[("tiles", "it needs more scratch memory")],
    )
    text = render(report)
    for words in ("Rewritten for 6", "passes over memory", "counted", "a barrier lies between", "u.py:9"):
        assert words in text
    for words in ("more scratch memory", "the tiles of u", "2.0 ms", "2.00", "timed", "not tried", "Optimized HLO"):
        assert words in text
    assert json.loads(report.to_json())["tactics"][0]["costs"] == {
        "none": 4e-3,
        "small": 2e-3,
        "large": None,
        "huge": None,
    }


def test_each_saving_is_counted_against_the_program_without_it(monkeypatch):
    def both(x, y):
        return sharded(lambda x, y: (round_trip(x), jnp.fft.ifft(jnp.fft.fft(y))), grid())(x, y)

    compiles = []
    compile_ = LoweredCompiler.compile
    outcome, compiler = optimize(jax.jit(both).lower(*(shaped((24, 20, 36), t, grid()) for t in ("f4", "c8"))))
    monkeypatch.setattr(LoweredCompiler, "compile", lambda *args: compiles.append(1) or compile_(*args))
    report = making.of_outcome(outcome, "both", compiler, Settings())
    assert {x["kernels"] for x in json.loads(report.to_json())["savings"]} == {None}
    assert "--savings" in str(report) and "What each saved" not in str(report) and not compiles
    report = making.of_outcome(outcome, "both", compiler, Settings(), with_savings=True)
    saved = [x for x in json.loads(report.to_json())["savings"] if x["kernels"] is not None]
    assert compiles
    assert {x["collectives"] for x in saved} == {0, 2}
    assert any(x["collectives"] == 0 and x["memory_bytes"] > 0 for x in saved)


def test_a_gather_of_a_whole_array_is_a_hint_with_its_line():
    def gather(x):
        return jax.lax.all_gather(x, ("z", "y"), tiled=True)

    (hint,) = hints(program_of(sharded(gather, grid()), shaped((24, 20, 36), "float32", grid())))
    assert hint.text.startswith("every device gathers a whole array of 67.5 KiB")
    assert hint.source == f"{__file__}:{gather.__code__.co_firstlineno + 1}"


def test_hints_on_copies_and_donation_go_when_their_cause_does():
    x = jax.ShapeDtypeStruct((1024, 1024), "float32")
    assert [hint.subject for hint in hints(program_of(jnp.transpose, x))] == ["data movement", "donation"]
    assert hints(program_of(jnp.sin, x, donate_argnums=0)) == []


def test_an_instruction_is_traced_to_the_users_frame_and_the_librarys():
    library = {"jnp": jnp}
    exec(compile("def wave(x): return jnp.sin(x)", "/env/site-packages/waves.py", "exec"), library)

    def user(x):
        return library["wave"](x)

    program = program_of(user, jnp.ones(3))
    (sine,) = (op for body in program.hlo.computations.values() for op in body.values() if op.opcode == "sine")
    assert Sources(program.text).of(sine) == f"{__file__}:{user.__code__.co_firstlineno + 1} → waves.py:1"


def test_the_flow_follows_arrays_into_loops():
    def body(x):
        return jax.lax.fori_loop(0, 5, lambda _, y: jnp.fft.fft(y), x)

    steps = steps_of(program_of(body, jax.ShapeDtypeStruct((60, 70), "complex64")))
    (fft,) = (step for step in steps if step.kind == "fft")
    assert (fft.label, fft.shape, fft.bytes, fft.depth) == ("FFT of 70", "c64[60,70]{1,0}", 60 * 70 * 8, 1)
    assert "loop of 5 trips" in [step.label for step in steps]
    assert all(source < index for index, step in enumerate(steps) for source in step.inputs)
    assert steps[-1].inputs


def test_names_stay_text():
    name = "<script>x</script> | [a](b) `c` \x1b[2J\n# d"
    report = report_of(name, declined=[Event(name, name, name)])
    page = MarkdownIt("commonmark").enable("table").render(report.to_markdown())
    assert page.count(html.escape("<script>x</script> | [a](b) `c` \\x1b[2J\\n# d")) == 4
    assert "<script>x" not in page + report.to_html()
    assert "\x1b" not in str(report)
    assert json.loads(report.to_json())["title"] == name


def test_save_picks_the_format_from_the_name(tmp_path):
    report = report_of()
    for name, expected in (("r.html", report.to_html()), ("r.MD", report.to_markdown()), ("r.json", report.to_json())):
        report.save(str(tmp_path / name))
        assert (tmp_path / name).read_text() == expected
    with pytest.raises(HlotoolError, match="End it in"):
        report.save(tmp_path / "r.txt")


def test_optimize_prints_the_verdict_and_writes_the_reports(hlotool_cli):
    Path("[b]model.mlir").write_text(round_trip_lowered().as_text())
    ran = hlotool_cli("optimize", "[b]model.mlir", "--report", "r.json", "--report", "r.md", "-v")
    report = json.loads(Path("r.json").read_text())
    assert ran.out.startswith(report["verdict"])
    assert report["fired"][0]["source"].startswith("[b]model.mlir:")
    assert ran.out.endswith("Wrote [b]model.opt.mlir, r.json, r.md\n")
    assert "Left as it is" in hlotool_cli("optimize", "[b]model.opt.mlir").out
