"""`hlotool bench` as a user runs it. Sizes are tiny, and no test judges a time."""

import json
import statistics
from dataclasses import replace

import dying_check
import jax
import jax.numpy as jnp
import pytest
from cli_support import assert_refused, hlotool_cli  # noqa: F401
from typer.testing import CliRunner

from hlotool.bench import cases, check
from hlotool.bench.measuring import arrays, builds, timing
from hlotool.bench.measuring.harness import BenchSettings, Harness
from hlotool.bench.measuring.machine import machine_for
from hlotool.bench.overheads import cost, small_script
from hlotool.bench.workloads import catalog
from hlotool.cli import app
from hlotool.driver.verification import memory
from hlotool.errors import HlotoolError

TINY = ("--size", "16", "--runs", "3", "--no-peer")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """The command sets this for its process."""
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


def invoke(*arguments, target="cpu"):
    return CliRunner().invoke(app, ["bench", "--target", target, *arguments])


def bench(*arguments, **options):
    result = invoke(*arguments, **options)
    if result.exception:
        raise result.exception
    return result


def bench_json(*arguments, **options):
    return json.loads(bench(*arguments, "--format", "json", **options).stdout)


def test_json_holds_every_figure_under_timed_or_counted():
    result = bench("round_trip", "newton_loop", *TINY, "--format", "json")
    document = json.loads(result.stdout)
    assert document["schema_version"] == 1
    assert document["machine"]["versions"]["jax"] == jax.__version__
    assert result.stderr.index("round_trip: checking results") < result.stderr.index("round_trip: timing")

    round_trip = document["workloads"][0]
    before, after = round_trip["contenders"]["jax.jit"], round_trip["contenders"]["hlotool"]
    assert (round_trip["size"], round_trip["devices"], round_trip["one_share"]) == (16, 8, False)
    assert round_trip["rewrites"] and after["relative_error"] < 1e-6
    assert before["counted"]["argument_bytes"] == before["counted"]["output_bytes"] == 16**3 * 4 // 8
    assert (before["counted"]["collectives"], after["counted"]["collectives"]) == (2, 0)

    old, new = before["timed"], after["timed"]
    assert sorted(new["run"]["samples"]) == [new["run"][name] for name in ("min", "median", "max")]
    ratios = [a / b for a, b in zip(old["run"]["samples"], new["run"]["samples"], strict=True)]
    assert new["speedup"]["median"] == pytest.approx(statistics.median(ratios))
    assert new["compile_ratio"] == pytest.approx(new["compile_seconds"] / old["compile_seconds"])
    speedups = [each["contenders"]["hlotool"]["timed"]["speedup"]["median"] for each in document["workloads"]]
    mean = document["geometric_means"]["timed"]["speedup"]["hlotool"]["all"]
    assert mean == {"value": pytest.approx(statistics.geometric_mean(speedups)), "workloads": 2}


@pytest.mark.parametrize("output_format", ["table", "markdown"])
def test_text_says_what_is_timed_and_what_is_counted(output_format):
    text = bench("newton_loop", "ifft_by_axis", *TINY, "--format", output_format).stdout
    for part in ("Timed: each", "Counted: bytes", "spread", "scratch", "geometric mean", f"jax {jax.__version__}"):
        assert part in text
    assert ("| --- | ---: |" in text) == (output_format == "markdown")


def test_a_gpu_model_is_counted_and_never_timed(h100s):
    document = bench_json("pencil_ifft", target="h100")
    before, after = document["workloads"][0]["contenders"].values()
    assert before["timed"] is None and after["timed"] is None
    assert before["counted"]["argument_bytes"] == 2048**3
    assert after["counted"]["memory_bytes"] < before["counted"]["memory_bytes"]
    text = bench("round_trip", target="a100").stdout
    assert "Counted, not timed" in text and "A100" in text and "Timed" not in text


def test_a_share_says_so():
    text = bench("exchange_then_sum", "--share", "--tune", "--brief", *TINY).stdout
    for part in ("exchange_then_sum *", "1 of 8", "group of one", "tuning needs all the devices"):
        assert part in text
    assert "Timed: each" not in text


def test_tune_adds_a_contender():
    contenders = bench_json("newton_loop", "--tune", "--tune-budget", "0.2", *TINY)["workloads"][0]["contenders"]
    assert list(contenders) == ["jax.jit", "hlotool", "hlotool tuned"]
    assert len(contenders["hlotool tuned"]["timed"]["run"]["samples"]) == 3


@pytest.mark.parametrize("share", [(), ("--share",)])
def test_a_wrong_result_is_not_timed_and_fails_the_command(monkeypatch, share):
    with_hlotool = builds.with_hlotool

    def off_by_a_little(job, options, inspector):
        program = job.workload.program
        return with_hlotool(replace(job, workload=replace(job.workload, program=lambda x: program(x) * 1.001)), options)

    monkeypatch.setattr(builds, "with_hlotool", off_by_a_little)
    result = invoke("round_trip", *TINY, *share, "--format", "json")
    assert isinstance(result.exception, HlotoolError) and "round_trip" in str(result.exception)
    contender = json.loads(result.stdout)["workloads"][0]["contenders"]["hlotool"]
    assert (contender["status"], contender["timed"]) == ("wrong", None)


def test_a_workload_whose_package_is_missing_is_skipped(monkeypatch):
    monkeypatch.setitem(catalog.WORKLOADS, "round_trip", replace(catalog.WORKLOADS["round_trip"], needs="not_there"))
    assert "round_trip is skipped: not_there is not installed" in bench("round_trip", *TINY).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pencil_iffy"], "unknown workload 'pencil_iffy'. Did you mean pencil_ifft"),
        (["round_trip", "pencil_3x2", "--size", "32"], "does not fit pencil_3x2: it must be a multiple of 6. Try 36"),
        (["fourier_layer", "--size", "16"], "it must be at least 32"),
        (["round_trip", "--size", "8192"], "at this size round_trip needs at least .* TiB"),
        (["round_trip", "--size", "80000000"], "too large for round_trip"),
        (["cost", "--size", "32"], "--layers sets the size"),
        (["--target", "tpu"], "unknown target"),
    ],
)
def test_bad_requests_say_why(arguments, message):
    with pytest.raises(HlotoolError, match=message):
        bench(*arguments)


@pytest.mark.parametrize("arguments", [["calls"], ["round_trip", "--tune"]])
def test_timings_are_refused_where_nothing_can_run(h100s, arguments):
    with pytest.raises(HlotoolError, match="can only count"):
        bench(*arguments, target="h100")


def test_list_names_everything():
    words = bench("--list").stdout.split()
    assert {*catalog.WORKLOADS, *catalog.GROUPS, *catalog.OVERHEADS} <= set(words)


def test_names_select_workloads_once_and_overheads_only_when_named():
    assert catalog.select([]) == ([*catalog.CORE, *catalog.VARIANTS], [])
    assert catalog.select(["calls", "core", "pencil_fft"]) == (list(catalog.CORE), ["calls"])


def test_each_contender_takes_its_turn_at_going_first():
    order, harness = [], Harness(machine_for("cpu"), BenchSettings(), "test")
    timing.interleaved({name: lambda name=name: order.append(name) for name in "abc"}, 3, harness)
    assert "".join(order) == "abc" + "bca" + "cab"


def test_a_speedup_is_a_tie_when_its_quartiles_straddle_one():
    assert timing.ratio_of([1, 1, 1, 1], [0.8, 0.9, 1.1, 1.2]).is_tie
    assert not timing.ratio_of([1, 1, 1, 1], [0.5, 0.6, 0.7, 1.2]).is_tie


@pytest.mark.parametrize("actual", [[1.0, float("nan")], [1.0], [1, 2]])
def test_nan_or_another_shape_or_type_is_never_close(actual):
    assert arrays.relative_error(jnp.array(actual), jnp.array([1.0, 2.0])) == float("inf")


@pytest.mark.slow
def test_cost_tells_hlotool_from_xla(monkeypatch):
    monkeypatch.setattr(cost, "GROWTH", 2)
    plain, exchanging = bench_json("cost", "--layers", "1")["overheads"]["cost"]
    assert plain["counted"]["compiles"] == 1 < exchanging["counted"]["compiles"]
    for row in (plain, exchanging):
        assert 1.8 < row["counted"]["large_ops"] / row["counted"]["ops"] < 2.3
        assert row["timed"]["own_seconds"] + row["timed"]["xla_seconds"] < row["timed"]["hlotool_cold_seconds"]


@pytest.mark.slow
def test_calls_and_warm_starts():
    text = bench("calls", "warm_start", "--layers", "1", "--runs", "1", "--format", "markdown").stdout
    rows = {line.split(" | ")[0].removeprefix("| "): line for line in text.splitlines() if line.startswith("|")}
    assert {"one array", "tree of 500 arrays"} <= rows.keys()
    for start in ("jax.jit, persistent cache", "hlotool.jit", "hlotool.jit, version="):
        assert rows[start].endswith("| 0 |")  # a warm start compiles nothing


@pytest.mark.slow
def test_small_programs(monkeypatch, hlotool_cli):
    monkeypatch.setattr(small_script, "PROGRAMS", 2)
    rows = hlotool_cli("bench", "small_programs", "--runs", 1, "--format", "json").json["overheads"]["small_programs"]
    assert [row["name"] for row in rows] == ["python", "hlotool run", "hlotool run --report"]
    assert {row["counted"]["programs"] for row in rows} == {2}


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(check, "in_fresh_process", lambda function, *args, **_: function(*args))


def test_a_check_survives_a_crash_and_times_an_exchange_beside_a_bare_one(hlotool_cli, monkeypatch):
    monkeypatch.setattr(cases, "CASES", (cases.CASES[0],))
    monkeypatch.setattr(check, "_work", dying_check.work)
    ran = hlotool_cli("bench", "--check", "--target", "cpu", "round_trip", *TINY, "--format", "json")
    found = json.loads(ran.out)
    assert ran.code == 1 and "crashed the process" in found["cases"][0]["result"]["reason"]
    assert found["workloads"][0]["contenders"]["all_to_all"]["timed"]


def test_a_check_writes_one_json_and_one_page_whatever_fails(hlotool_cli, in_this_process, monkeypatch, tmp_path):
    plain = cases.Case("no <fft>", jnp.sin, (4, 4))
    monkeypatch.setattr(cases, "CASES", (cases.CASES[1], plain, cases.CASES[-1]))
    ran = hlotool_cli("bench", "--check", "--target", "cpu", "round_trip", "--share", *TINY, "-o", "mine.json")
    assert ran.code == 1 and "no <fft>" in ran.err.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.html", "mine.json"]
    found = json.loads((tmp_path / "mine.json").read_text())
    assert [case["result"]["status"] for case in found["cases"]] == ["ok", "failed", "skipped"]
    timed = [name for name, contender in found["workloads"][0]["contenders"].items() if contender["timed"]]
    assert timed == ["jax.jit", "hlotool", "--kernels", "--no-kernels", "copy"]
    assert "Wrong or failed: no &lt;fft&gt;." in (tmp_path / "mine.html").read_text()


def test_a_check_halves_what_does_not_fit_and_stops_in_time(hlotool_cli, in_this_process, monkeypatch):
    monkeypatch.setattr(cases, "CASES", ())
    small = replace(catalog.WORKLOADS["newton_loop"], cpu_size=32)
    monkeypatch.setitem(catalog.WORKLOADS, "newton_loop", small)
    monkeypatch.setattr(memory, "of_host", lambda: 32**3 * 4)
    arguments = ("bench", "--check", "--target", "cpu", "newton_loop", "--runs", "1", "--format", "json")
    assert hlotool_cli(*arguments).json["workloads"][0]["size"] == 16
    monkeypatch.setattr(check, "_LAST_START_SECONDS", 0)
    assert hlotool_cli(*arguments).json["workloads"][0]["skipped"] == "the time ran out"


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["-o", "x"], "--check"),
        (["--check", "--exact"], "--exact"),
        (["--check", "cost"], "workloads only"),
        (["--check", "-o", "no/x"], "no/x.json"),
    ],
)
def test_a_check_refuses_early(hlotool_cli, arguments, word):
    assert_refused(hlotool_cli("bench", "--target", "cpu", *arguments), word)
