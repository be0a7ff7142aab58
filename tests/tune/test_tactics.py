import tomllib

import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest
import tomlkit
from jax.experimental import io_callback
from mutation import SEEDS, mutated
from programs import pencils
from support import assert_close, grid, noise, placed, shaped, sharded
from typer.testing import CliRunner

import hlotool
from hlotool.building.program import Program, record_of
from hlotool.cache.store import Store
from hlotool.cli import app
from hlotool.driver.verification import memory
from hlotool.errors import FallbackWarning, TacticError
from hlotool.ir.builder import Builder
from hlotool.settings import Settings
from hlotool.tune import descent, timing
from hlotool.tune.record import Pin, Record
from hlotool.tune.tactic_file import TacticFile, editing
from hlotool.xla.compiling.lowered import LoweredCompiler
from hlotool.xla.execution.trial import Trial

# A file as format 1 has it. Every later release must open it.
FORMAT_1 = """\
format = 1
device = "cpu"

[programs.0123456789ab]
name = "jit_step"
cache_bytes = 1048576

# Tuned on the old cluster.
[programs.0123456789ab.sites.tiling-3f2a9c-1]
name = "2 FFTs and 1 exchange"
tactic = "tile-2"
choices = ["none", "tile-4", "tile-2"]
timed_seconds = {none = 0.4, tile-2 = 0.2}
"""


def by_axis(x):
    return jnp.fft.ifft(jnp.fft.ifft(x, axis=0), axis=1)


def program_of(function, *args, **settings):
    compiler = LoweredCompiler(jax.jit(function).lower(*args)).request
    return Program(compiler.module, compiler, Settings(**settings))


def record_into(path, function, *args):
    """Writes the untuned choice among the rewrites of plain StableHLO."""
    program = program_of(function, *args, kernels=False)
    record = record_of(program.settle())
    with editing(path, program.target.devices[0].device_kind) as file:
        file.add(program.id, record)
    return record


def command(*args):
    return CliRunner().invoke(app, list(map(str, args)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tactics.toml"


@pytest.fixture
def twins(small_cache):
    mesh = grid()
    transform = sharded(pencils, mesh)
    return (lambda a, b: (transform(a), transform(b))), [placed(noise((48, 60, 72), seed=s), mesh) for s in (1, 2)]


def test_format_1_opens_and_edits_keep_comments(path):
    path.write_text(FORMAT_1)
    assert TacticFile.load(path).records()["0123456789ab"].pins == {"tiling-3f2a9c-1": "tile-2"}
    shown = command("tactics", "show", path).output
    assert all(text in shown for text in ("* tile-2", "400 ms", "2.00", "timed", "not tried"))
    assert command("tactics", "set", path, "tiling-3f2a9c-1", "tile-4").exit_code == 0
    assert path.read_text() == FORMAT_1.replace('tactic = "tile-2"', 'tactic = "tile-4"')


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('tactic = "tile-2"', 'tactic = "tile-3"', r"tiling-3f2a9c-1\. Choose from: none, tile-4, tile-2"),
        ('tactic = "tile-2"', "tactic = tile-2", "not valid TOML.* line 11"),
        ('tactic = "tile-2"', "tactic = 2", r"tiling-3f2a9c-1\.tactic must be text"),
        ("cache_bytes = 1048576", "", "cache_bytes is missing"),
        ("format = 1", "format = 2", "Upgrade hlotool"),
        (".sites.", ".site.", r"site is an unknown table\. Did you mean programs\.0123456789ab\.sites"),
        ("[programs.0123456789ab]", "[program.0123456789ab]", "program is an unknown table"),
        ("1048576", "9" * 30, "cache_bytes must lie between"),
        pytest.param("1048576", "[" * 5000, "nests too deeply", id="deep list"),
        pytest.param("cache_bytes", "a." * 100_000 + "a", ":6: this key has too many parts", id="deep key"),
    ],
)
def test_a_bad_file_is_named_and_kept(path, old, new, message):
    path.write_text(content := FORMAT_1.replace(old, new))
    with pytest.raises(TacticError, match=message):
        raise command("tactics", "show", path).exception
    assert command("tactics", "merge", path, "-o", path).exit_code == 1
    assert path.read_text() == content and [file.name for file in path.parent.iterdir()] == [path.name]


HEAD = 'format = 1\ndevice = "cpu"\n'
LAYOUTS = {
    "usual": FORMAT_1,
    "inline": HEAD + 'programs = {0123456789ab = {cache_bytes = 1048576, sites = {a = {tactic = "none"}}}}\n',
    "dotted": HEAD + 'programs.0123456789ab.cache_bytes = 1048576\nprograms.0123456789ab.sites.a.tactic = "none"\n',
    "dotted sites": HEAD
    + '[programs.0123456789ab]\ncache_bytes = 1048576\nsites.a.tactic = "x"\nsites.b.tactic = "y"\n',
    "scattered": HEAD
    + '[programs.0123456789ab.sites.a]\ntactic = "none"\n[programs.b]\ncache_bytes = 1\n'
    + "[programs.0123456789ab]\ncache_bytes = 1048576\n",
}


def merges_or_is_kept(path, text):
    """Whether more sites and programs could be added to a file of this text."""
    path.write_text(text)
    sites = {"new-1": Pin("on", "a site", ("none", "on"), {"on": 2.0}), "new-2": Pin("none")}
    try:
        with editing(path) as file:
            before = file.records()
            for program in ("0123456789ab", "new"):
                file.add(program, Record("step", 1048576, sites))
    except TacticError as error:
        assert path.name in str(error) and path.read_text() == text
        return False
    after = TacticFile.load(path).records()
    assert all(record.sites.items() <= after[program].sites.items() for program, record in before.items())
    assert all(sites.items() <= after[program].sites.items() for program in ("0123456789ab", "new"))
    shown = command("tactics", "show", path)
    assert shown.exit_code == 0 or isinstance(shown.exception, TacticError)
    return True


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_edited_or_can_be_copied(path, tmp_path, layout):
    assert merges_or_is_kept(path, LAYOUTS[layout]) or "dotted" in layout
    assert command("tactics", "merge", path, "-o", tmp_path / "copy.toml").exit_code == 0
    assert TacticFile.load(tmp_path / "copy.toml").records() == TacticFile.load(path).records()
    assert merges_or_is_kept(path, (tmp_path / "copy.toml").read_text())


def test_any_edit_gives_a_record_or_a_clear_error(path):
    texts = list(LAYOUTS.values())
    assert {merges_or_is_kept(path, mutated(texts[seed % len(texts)], seed)) for seed in SEEDS} == {True, False}


def test_set_and_merge(path, tmp_path):
    other, merged = tmp_path / "other.toml", tmp_path / "merged.toml"
    path.write_text(FORMAT_1)
    assert "Choose from: 0123456789ab/tiling" in str(command("tactics", "set", path, "tiling", "none").exception)
    assert "Choose from: none" in str(command("tactics", "set", path, "tiling-3f2a9c-1", "fast").exception)
    second = FORMAT_1[FORMAT_1.index("[programs") :].replace("0123456789ab", "ba9876543210")
    other.write_text(FORMAT_1.replace('tactic = "tile-2"', 'tactic = "none"') + second)
    assert "tile-2 -> none" in command("tactics", "merge", path, other, "-o", merged).output
    assert [list(record.pins.values()) for record in TacticFile.load(merged).records().values()] == [
        ["none"],
        ["tile-2"],
    ]
    assert tomllib.loads(command("tactics", "merge", path, other, "-o", "-").stdout) == tomllib.loads(
        merged.read_text()
    )
    other.write_text(FORMAT_1.replace('"cpu"', '"NVIDIA H100"'))
    assert "NVIDIA H100" in str(command("tactics", "merge", path, other, "-o", merged).exception)


def test_records_that_leave_the_program_alone_agree_whatever_else_they_list():
    def record(program, **sites):
        return Record("f", 0, {key: Pin(tactic) for key, tactic in {"program": program, **sites}.items()})

    assert record("none").builds_like(record("none", tiling="tile-2"))
    assert not record("rewrite").builds_like(record("rewrite", tiling="tile-2"))


def test_a_file_from_another_device_is_refused(path):
    path.write_text(content := FORMAT_1.replace('"cpu"', '"NVIDIA H100"'))
    with pytest.raises(TacticError, match=r'device = "NVIDIA H100".*"cpu"'):
        hlotool.jit(by_axis, tactics=path, tune=True)(noise((6, 5)))
    assert path.read_text() == content


def test_identical_sites_are_pinned_apart(path, twins, tmp_path, monkeypatch):
    function, args = twins
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    record = record_into(path, function, *args)
    second = next(key for key in record.sites if key.startswith("tiling") and key.endswith("-2"))
    before = program_of(function, *args, tactics=path).settle()
    hlotool.jit(function, tactics=path, cache_dir=tmp_path)(*args)
    command("tactics", "set", path, second, "none")
    after = program_of(function, *args, tactics=path, strict_tactics=True).settle()

    assert record_of(after).pins == {**record.pins, second: "none"} != record.pins
    assert str(after.chosen.module).count("stablehlo.while") == str(before.chosen.module).count("stablehlo.while") - 1
    assert_close(hlotool.jit(function, tactics=path, cache_dir=tmp_path)(*args), jax.jit(function)(*args))
    store = Store.at(tmp_path)
    assert [store.header(file).key.kind for file in store.files()].count("executable") == 2


def test_strict_mode_and_stray_pins(path):
    x = noise((60, 50))
    site = next(key for key in record_into(path, by_axis, x).sites if key.startswith("merge"))
    with pytest.raises(TacticError, match="no entry for jit_by_axis"):
        hlotool.jit(by_axis, tactics=path, strict_tactics=True)(x[:30])
    with pytest.warns(FallbackWarning, match="no entry"):
        hlotool.jit(by_axis, tactics=path)(x[:30])
    path.write_text(path.read_text().replace(site, "mistyped"))
    with pytest.raises(TacticError, match=f"does not pin: {site}"):
        hlotool.jit(by_axis, tactics=path, strict_tactics=True)(x)
    with pytest.warns(FallbackWarning, match=f"pins mistyped.*{site}"):
        assert_close(hlotool.jit(by_axis, tactics=path)(x), by_axis(x))


def test_tuning_keeps_donated_buffers_and_a_build_from_its_file_times_nothing(path, monkeypatch):
    x = jnp.asarray(noise((60, 50)))
    result = hlotool.jit(by_axis, tune=True, tune_budget=20, tactics=path, donate_argnums=0)(x)
    assert_close(result, by_axis(noise((60, 50))))
    (record,) = TacticFile.load(path).records().values()
    assert x.is_deleted() and record.sites["program"].timed and len(record.sites["program"].costs) == 2
    content = path.read_text()
    monkeypatch.delattr(Trial, "_run")
    again = hlotool.jit(by_axis, tune=True, tactics=path, donate_argnums=0)(jnp.asarray(noise((60, 50))))
    assert_close(again, result, 0)
    assert path.read_text() == content


def test_tuning_repeats_no_side_effect():
    calls = []

    def function(x):
        io_callback(lambda: calls.append(1), None, ordered=True)
        return by_axis(x)

    with pytest.warns(FallbackWarning, match="side effects"):
        hlotool.jit(function, tune=True, tune_budget=2)(noise((60, 50)))
    jax.effects_barrier()
    assert calls == [1]


def test_a_program_too_large_to_run_is_tuned_by_counts(monkeypatch):
    monkeypatch.setattr(memory, "of_host", lambda: 48_000)  # its argument and its result alone
    monkeypatch.delattr(Trial, "with_noise")
    with pytest.warns(FallbackWarning, match="tuned by counts.*needs at least .* this machine has 46.9 KiB"):
        outcome = program_of(by_axis, noise((60, 50)), tune=True).settle()
    assert outcome.is_rewritten and not outcome.sites[0].timed


def test_a_file_that_cannot_be_written_is_refused_before_tuning(path, monkeypatch):
    monkeypatch.delattr(descent, "tune")
    with pytest.raises(hlotool.HlotoolError, match="does not exist"):
        hlotool.jit(by_axis, tune=True, tactics=path / "tactics.toml")(noise((6, 5)))
    assert "cannot be -" in str(command("tune", path, "--tactics", "-").exception)


def test_tuning_drops_a_candidate_with_other_results(monkeypatch, lenient):
    real = Builder.fft_along
    monkeypatch.setattr(Builder, "fft_along", lambda build, x, *rest: real(build, build.pointwise("add", x, x), *rest))
    x = noise((60, 50))
    with pytest.warns(FallbackWarning, match="other results"):
        assert_close(hlotool.jit(by_axis, tune=True, tune_budget=2)(x), by_axis(x))


def test_tuning_passes_over_a_candidate_that_runs_out_of_memory(monkeypatch):
    real = Trial.run

    def results(trial, executable):
        if executable.as_text().count(" fft(") == 1:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.")
        return real(trial, executable)

    monkeypatch.setattr(Trial, "run", results)
    function = hlotool.jit(by_axis, tune=True, tune_budget=2)
    assert hlotool.counts(function.lower(noise((60, 50))).compile()).ffts == 2


def test_a_win_inside_the_noise_goes_to_the_simpler_tactic():
    rng = np.random.default_rng(0)
    drift = rng.uniform(1, 3, (25, 1))

    def winner(speeds, jitter):
        return timing.verdict_on(drift * speeds * rng.lognormal(0, jitter, (25, len(speeds)))).winner

    assert (winner([1, 0.98], 0.001), winner([1, 0.92], 0.4), winner([1, 0.92], 0.01)) == (0, 0, 1)
    assert winner([1, 0.5, 0.495], 0.01) == 1


def test_compile_only_gpus_are_tuned_by_counts_with_a_folder_for_xlas_autotuner(path, h100s):
    mesh = grid(2, 1, h100s)
    function, x = sharded(pencils, mesh), shaped((256, 256, 256), "complex64", mesh)
    hlotool.jit(function, tune=True, tune_budget=1, tactics=path).lower(x).compile()
    (record,) = TacticFile.load(path).records().values()
    assert record.sites["program"].costs and not record.sites["program"].timed
    assert {key.partition("-")[0] for key in record.sites} >= {"overlap", "unscaled"}
    path.with_name("tactics.toml.autotune").mkdir()  # with no GPU to time, XLA left it empty, so it was removed
    options = program_of(function, x, tactics=path).compiler.options
    assert str(path) + ".autotune" in options.values() and "AUTOTUNE_CACHE_MODE_READ" in options.values()
    assert "fft" in hlotool.jit(function, tactics=path, strict_tactics=True).lower(x).compile().as_text()


@pytest.mark.parametrize("asked", [False, True])
def test_tuning_by_counts_leaves_overlap_as_the_user_set_it(h100s, asked):
    mesh = grid(2, 2, h100s)
    x = shaped((256, 256, 256), "complex64", mesh)
    outcome = program_of(sharded(pencils, mesh), x, tune=True, overlap=asked, exact=True).settle()
    assert [ranking.costs for ranking in outcome.sites if ranking.site.rewrite == "overlap"] == [{}, {}]
    assert outcome.chosen.log.has("overlap") == asked


def test_a_tune_that_fails_leaves_no_empty_folder(path, h100s, monkeypatch):
    def interrupt(*_):
        assert path.with_name("tactics.toml.autotune").is_dir()
        raise KeyboardInterrupt

    monkeypatch.setattr(descent, "tune", interrupt)
    with pytest.raises(KeyboardInterrupt):
        program_of(by_axis, shaped((6, 5), "complex64", grid(1, 1, h100s)), tune=True, tactics=path).settle()
    assert not list(path.parent.iterdir())


def test_only_a_users_pin_must_be_a_tactic_of_its_site(path):
    x = noise((60, 50))
    site = next(key for key in record_into(path, by_axis, x).sites if key.startswith("merge"))
    program = program_of(by_axis, x)
    assert record_of(program.settle(Record("f", 0, {site: Pin("gone")}))).pins[site] == "merge"
    path.write_text(path.read_text().replace('"merge"', '"gone"'))
    with pytest.raises(TacticError, match=f'{site} = "gone".*none, merge'):
        program_of(by_axis, x, tactics=path).settle()


def test_xlas_autotuning_is_saved_and_replayed_on_a_gpu(path, gpu):
    def function(x):
        return by_axis(x.astype("complex64")).real @ x.T

    x = jax.device_put(noise((512, 384), "float32"), gpu)
    tuned = hlotool.jit(function, tune=True, tune_budget=10, tactics=path)(x)
    assert any(file.is_file() for file in path.with_name(path.name + ".autotune").rglob("*"))
    assert_close(hlotool.jit(function, tactics=path, strict_tactics=True)(x), tuned, 0)


HOST = """
    import gc
    from hlotool.driver import cost
    if process == 1:  # left alone, this host would keep the original, and deadlock against the other's exchanges
        cost.why_it_loses = lambda *candidates: "this host disagrees"
    data = np.random.default_rng(0).random((8, 12, 16)).astype("F")
    x = jax.make_array_from_callback(data.shape, rows, lambda index: data[index])
    traces, texts, known = [], [], []

    def transform(x):
        traces.append(1)
        return jnp.fft.fftn(x)

    for options in ({}, {"tune": True, "tune_budget": 2}):
        function = hlotool.jit(transform, version="1", out_shardings=x.sharding, **options)
        result = function(x)
        gc.collect()
        (running,) = (each for each in jax.devices()[0].client.live_executables() if each not in known)
        known.append(running), texts.append(running.hlo_modules()[0].to_string())
        for shard in result.addressable_shards:
            np.testing.assert_allclose(shard.data, np.fft.fftn(data)[shard.index], atol=1e-3)
    print(json.dumps({"exchanges": [text.count(" all-to-all(") for text in texts], "work": len(traces + compiles)}))
"""


@pytest.mark.slow
def test_two_hosts_use_one_plan_and_start_warm(tmp_path):
    script = processes.write_host_script(tmp_path / "host.py", HOST)

    def job(*caches):
        first, second = processes.job(script, [tmp_path / name for name in caches])
        assert first["exchanges"] == second["exchanges"]
        return [bool(first["work"]), bool(second["work"])]

    assert job("a", "b") == [True, True]
    assert job("a", "b") == [False, False]
    assert job("empty", "b") == [True, True]  # all load, or all compile


def test_a_rewrite_that_the_files_writer_did_not_know_stays_off(path):
    def program(z):
        return abs(by_axis(z)) ** 2

    x = noise((330, 260))
    assert "squared-modulus" in record_into(path, program, x).pins
    fields = tomlkit.parse(path.read_text())
    (entry,) = fields["programs"].values()
    del entry["sites"]["squared-modulus"]
    for knows, fires in ((list(entry["knows"]), True), (["merge-ffts"], False), (None, False)):
        entry.pop("knows") if knows is None else entry.update(knows=knows)
        path.write_text(tomlkit.dumps(fields))
        outcome = program_of(program, x, tactics=path).settle()
        assert outcome.chosen.log.has("merge FFTs") and outcome.chosen.log.has("squared modulus") == fires
