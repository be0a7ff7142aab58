"""The race at a program's first call. Programs really run, and every time is made up."""

import re
import threading
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest
from jax import lax
from support import assert_close, grid, noise, placed

import hlotool
from hlotool.driver.verification import agreement, memory
from hlotool.ir import trip_limits
from hlotool.ir.builder import Builder
from hlotool.tune import challenge, race
from hlotool.xla.compiling.lowered import LoweredCompiler
from hlotool.xla.execution.trial import Trial

X = noise((66, 52))  # no kernel takes these lengths


def by_axis(x):
    return jnp.fft.fft(jnp.fft.fft(x, axis=0), axis=1)


def ffts(text):
    return text.count(" fft(")


class Clock:
    def __init__(self):
        self.seconds, self.runs = lambda text: (ffts(text) or 1) / 100, []


@pytest.fixture
def clock(monkeypatch):
    def run(trial, executable, real=Trial._run):
        made.runs.append(text := executable.as_text())
        return made.seconds(text), real(trial, executable)[1]

    made = Clock()
    monkeypatch.setenv("HLOTOOL_DEVICE_CHECK", "1")
    monkeypatch.setattr(Trial, "_run", run)
    monkeypatch.setattr(race, "_SALVAGE_SECONDS", 1e3)
    monkeypatch.setattr(race, "RACE_SECONDS", 1e3)
    return made


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def wrong_merge(monkeypatch):
    real = Builder.fft_along
    monkeypatch.setattr(Builder, "fft_along", lambda *args: real(*args[:3], replace(args[3], type="IFFT")))


def called(function, *args, **options):
    """The report of a first call, whose result is checked."""
    jitted = hlotool.jit(lambda *args: function(*args), **options)
    assert_close(jitted(*args), jax.jit(function)(*args), 1e-4)
    return " ".join(str(jitted.report(*args)).split())


def test_a_report_leads_with_the_time_and_a_warm_start_runs_no_race(clock, cache):
    assert called(by_axis, X).startswith("Rewritten for 1 × cpu: timed 2.00× faster (20.0 ms → 10.0 ms a call)")
    clock.runs.clear()
    assert "timed 2.00× faster" in called(by_axis, X) and not clock.runs


def test_compiling_ahead_runs_nothing_and_the_next_start_races(clock, cache):
    assert "not raced against the original, because it was compiled ahead" in str(hlotool.jit(by_axis).report(X))
    assert not clock.runs
    clock.seconds = lambda text: 0.01 / ffts(text)
    assert_close(hlotool.jit(by_axis)(X), by_axis(X))
    assert str(hlotool.jit(by_axis).report(X)).startswith(
        "Left as it is for 1 × cpu: its best rewrite was timed 2.00× slower"
    )
    assert ffts(hlotool.jit(by_axis).lower(X).compile().as_text()) == 2


@pytest.mark.parametrize(("slowdown", "stays"), [(1.04, True), (1.2, False)])
def test_the_original_must_win_by_five_percent(clock, slowdown, stays):
    clock.seconds = lambda text: 0.01 * (slowdown if ffts(text) == 1 else 1)
    assert called(by_axis, X).startswith("Rewritten") == stays


def test_the_original_must_win_twice_and_beyond_the_noise(clock):
    clock.seconds = lambda text: 0.02 * (2 if ffts(text) == 1 and len(clock.runs) <= 8 else 1)
    assert called(by_axis, X).startswith("Rewritten") and len(clock.runs) == 14
    assert not challenge._is_won_by_second(np.array([[0.5, 1], [1.2, 1], [2.5, 1]]))


def test_a_slow_rewrite_is_dropped_and_the_rest_are_kept(clock):
    def program(x):
        return by_axis(x), lax.fori_loop(0, 4, lambda _, x: jnp.sin(x), x.real)

    clock.seconds = lambda text: ffts(text) / 100 * (1 if " while(" in text else 5)
    report = called(program, X)
    assert "timed 2.00× faster" in report and "it was timed at 2.50 times the original" in report


@pytest.mark.parametrize("how", ["kernels", "pins"])
def test_what_the_user_asked_for_is_never_overruled_on_speed(clock, how, tmp_path):
    x, options = noise((60, 50)), {"kernels": True} if how == "kernels" else {"tactics": tmp_path / "tactics.toml"}
    if how == "pins":
        hlotool.jit(lambda x: by_axis(x), tune=True, tune_budget=0.01, **options)(x)
    clock.seconds = lambda text: 0.01 if ffts(text) == 2 else 0.05
    assert called(by_axis, x, **options).startswith("Rewritten for 1 × cpu: timed 5.00× slower")


@pytest.mark.parametrize("way", ["decorator", "enable", "several devices"])
def test_a_wrong_rewrite_is_caught_and_its_reproducer_holds_no_array(clock, lenient, wrong_merge, way):
    secret = np.full(52, 123.25, "float32") + np.arange(52, dtype="float32")
    x = placed(noise((6, 66, 52)), grid(3, 1)) if way == "several devices" else noise((12, 66, 52))

    def program(x):
        return jnp.fft.fft(jnp.fft.fft(x, axis=1), axis=2) * secret

    wanted = jax.jit(program)(x)
    with pytest.warns(hlotool.FallbackWarning, match="other results under .*merge FFTs.*Using the original program"):
        if way == "enable":
            with hlotool.enable():
                result = jax.jit(program)(x)
        else:
            result = hlotool.jit(program)(x)
    assert_close(result, wanted)
    (saved,) = lenient.glob("*/module.mlir")
    assert "stablehlo.fft" in saved.read_text() and not re.search(r"1\.2325|dense<\[|dense<\"", saved.read_text())


def test_a_value_that_is_finite_only_in_the_original_is_a_fault(clock, lenient, monkeypatch):
    monkeypatch.setattr("hlotool.rewrite.common.finite._guarded", lambda graph, _: graph)
    x = noise((256, 128), "float32")
    with pytest.warns(hlotool.FallbackWarning, match="finite only in the original"):
        called(lambda x, good: jnp.fft.rfft2(x * good), np.where(x > 3, np.nan, x), x <= 3)


def logistic(x):
    return lax.fori_loop(0, 100, lambda _, y: 3.9 * y * (1 - y), jax.nn.sigmoid(by_axis(x).real / 60))


SENSITIVE = {
    "chaos": logistic,
    "all rounding": lambda x: by_axis(x) - jnp.fft.fft(jnp.fft.fft(x, axis=1), axis=0) * jnp.ones_like(x),
    "flips": lambda x: jnp.floor(by_axis(x).real * 100).astype("int32"),
    "single precision inside": lambda x: by_axis(x).astype("complex128"),
}


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("name", SENSITIVE)
def test_a_result_that_rounding_changes_is_no_fault(clock, x64, name, on_host, monkeypatch):
    monkeypatch.setattr(agreement, "_LARGEST_ON_HOST", 1 << 30 if on_host else 0)
    function, x = hlotool.jit(SENSITIVE[name], kernels=True), noise((60, 50))
    assert (np.asarray(function(x)) != jax.jit(SENSITIVE[name])(x)).any() or name == "single precision inside"
    assert str(function.report(x)).startswith("Rewritten for 1 × cpu: timed")


def blurred(image):
    return jnp.fft.irfft2(jnp.fft.rfft2(image.astype("float32")) * jnp.linspace(1, 0.5, 65))


@pytest.mark.parametrize(
    ("program", "start"),
    [(lambda x: blurred(x).astype("int32"), "Rewritten"), (lambda x: blurred(x) - blurred(x * 3) / 3, "Left")],
    ids=["a few flips", "all rounding"],
)
def test_a_program_of_integers_raises_no_false_alarm(clock, program, start):
    function, image = hlotool.jit(program, kernels=True), abs(noise((256, 128), "int32"))
    assert np.abs(function(image) - jax.jit(program)(image)).max() <= 1
    assert str(function.report(image)).startswith(start)


@pytest.mark.parametrize(("failing", "start"), [(1, "Left"), (2, "Rewritten"), (5, "Rewritten")])
def test_running_out_of_memory_ends_the_race_and_keeps_what_fits(clock, failing, start):
    def seconds(_):
        if len(clock.runs) == failing:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return 0.01

    clock.seconds = seconds
    report = called(by_axis, X)
    assert report.startswith(start) and "ut of memory" in report


def test_a_donated_argument_is_consumed_once_and_a_reference_changes_once(clock):
    x = jnp.asarray(X)
    assert_close(hlotool.jit(by_axis, donate_argnums=0)(x), by_axis(X))
    assert x.is_deleted() and clock.runs
    total = jax.new_ref(jnp.zeros_like(X))
    hlotool.jit(lambda x: jax.ref.addupdate(total, ..., by_axis(x)))(X)
    assert_close(total[...], by_axis(X))


def test_no_callback_runs_an_extra_time_and_the_counted_choice_stands(clock):
    heard = []
    report = called(lambda x: (jax.debug.callback(lambda: heard.append(1)), by_axis(x))[1], X)
    jax.effects_barrier()
    assert len(heard) == 2 and not clock.runs  # once here, and once under jax.jit
    assert report.startswith("Rewritten") and "would repeat its side effects" in report


def test_a_program_with_equinoxs_checks_still_gains(clock):
    equinox = pytest.importorskip("equinox")
    assert called(lambda x: by_axis(equinox.error_if(x, x[0, 0].real > 99, "too large")), X).startswith("Rewritten")


def test_only_known_calls_are_repeated(clock, monkeypatch):
    def program(x):
        return by_axis(x), jnp.linalg.cholesky(jnp.eye(3) + abs(x[0, 0]))

    assert "timed" in called(program, X).partition(".")[0]
    monkeypatch.setattr("hlotool.driver.verification.repeating._PURE_CALLS", re.compile("none"))
    assert "would repeat its call of lapack" in called(program, X)


def test_a_race_needs_half_of_the_free_memory_and_a_skip_is_no_verdict(clock, cache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(memory, "free_on_host", lambda: 7 * X.nbytes)
        assert ["half of the free memory" in called(by_axis, X) for _ in range(2)] == [True, True] and not clock.runs
    assert "timed 2.00× faster" in called(by_axis, X)


def test_collectives_are_raced_from_the_main_thread_only(clock):
    x, reports = placed(noise((264, 208)), grid(2, 1)), []
    (thread := threading.Thread(target=lambda: reports.append(called(by_axis, x)))).start()
    thread.join()
    assert "not called from the main thread" in reports[0] and not clock.runs


def test_the_switch_turns_it_off(clock, monkeypatch):
    monkeypatch.setenv("HLOTOOL_DEVICE_CHECK", "0")
    assert "not timed" in called(by_axis, X) and not clock.runs


def test_a_slow_program_runs_once_each(clock):
    clock.seconds = lambda text: 3.0 if ffts(text) == 2 else 3.3
    assert called(by_axis, X).startswith("Rewritten") and len(clock.runs) == 2


def step(x):
    return by_axis(x) / np.sqrt(X.size, dtype="float32")


def scanned(x):
    return lax.scan(lambda x, _: (step(x), abs(x[0, 0])), x, length=400)


def solved(x):
    return lax.while_loop(lambda s: s[1] < 300, lambda s: (step(s[0]), s[1] + 1 + (abs(s[0][0, 0]) > 99)), (x, 0.0))


@pytest.mark.parametrize("program", [scanned, solved])
@pytest.mark.parametrize("is_slow", [False, True])
def test_a_long_loop_is_raced_on_its_first_trips(clock, program, is_slow, monkeypatch):
    monkeypatch.setattr(race, "_SHORTENED_SECONDS", 0)
    monkeypatch.setattr("hlotool.driver.estimates.flops", lambda _: 2e11 if program is scanned else 0)
    clock.seconds = lambda text: 0.01 / ffts(text) if is_slow else ffts(text) / 100
    function = hlotool.jit(program)
    assert_close(function(X), jax.jit(program)(X), 1e-3)
    report = " ".join(str(function.report(X)).split())
    assert "on the first trips of its loops" in report and report.startswith("Left" if is_slow else "Rewritten")
    assert not any('"n":"400"' in text for text in clock.runs)


def test_trip_limits_end_every_loop():
    def program(x):
        counted = lax.fori_loop(5, 1005, lambda _, x: lax.fori_loop(0, 20, lambda _, x: x + 1, x), x)
        return counted, lax.while_loop(lambda x: x > -1, lambda x: x + 1, x), lax.fori_loop(0, 6, lambda _, x: x + 1, x)

    compiler = LoweredCompiler(jax.jit(program).lower(0.0))
    assert list(map(float, compiler.compile(trip_limits.limited(compiler.module, 0.01, 7))(0.0))) == [200, 7, 6]
    assert trip_limits.limited(jax.jit(jnp.sin).lower(0.0).compiler_ir(), 0.01, 7) is None


HOSTS = """
    import os
    from hlotool.driver.verification import memory
    from hlotool.xla.devices import peers
    from hlotool.xla.execution.trial import Trial

    def run(trial, executable, real=Trial._run):
        runs.append(is_original := "all-gather" in executable.as_text())
        return 0.01 if is_original else slowness / 100, real(trial, executable)[1]

    def first_call(factor, is_ahead=False):
        runs.clear()
        function = hlotool.jit(lambda x: by_axis(x * factor), out_shardings=rows)
        lowered = function.lower(x)  # JAX 0.12.1 itself hangs unless all hosts lower it on the same line
        text = lowered.compile().as_text() if is_ahead else None
        for shard in function(x).addressable_shards:
            np.testing.assert_allclose(shard.data, np.fft.fft2(wave * factor)[shard.index], atol=0.1)
        text = text or function.lower(x).compile().as_text()
        return ["all-gather" not in text, "hlotool_kernel" in text, len(runs) > 0]

    Trial._run, runs, wave = run, [], np.random.default_rng(0).standard_normal((256, 192)).astype("F")
    x = jax.make_array_from_callback(wave.shape, rows, lambda index: wave[index])
    slowness, found = 0.5, {}
    found["faster"] = first_call(2)
    found["one compiles alone"] = first_call(3, is_ahead=process == 1)
    slowness = 3 if process else 0.5
    sys.modules["hlotool.tune.race"]._SALVAGE_SECONDS = 0
    found["slower on one"] = first_call(4)
    if process:
        memory.free_on_host = lambda: 0
    found["no room on one"] = first_call(5)
    print(json.dumps(found))
"""


def test_hosts_race_or_skip_together_and_share_one_verdict(tmp_path):
    script = processes.write_host_script(tmp_path / "host.py", HOSTS)
    wanted = {  # whether it is rewritten, has kernels, and was raced
        "faster": [True, True, True],
        "one compiles alone": [True, False, False],
        "slower on one": [False, False, True],
        "no room on one": [True, True, False],
    }
    assert processes.job(script, [tmp_path / "a", tmp_path / "b"], HLOTOOL_DEVICE_CHECK="1") == [wanted] * 2


def test_a_host_without_hlotool_is_named_and_the_job_goes_on_as_written(tmp_path):
    body = """
        from hlotool.building import program
        from hlotool.xla.devices import peers
        peers._QUIET_SECONDS, program._MEETING_SECONDS, heard = 0.1, 0.5, []
        logging.getLogger("hlotool").addFilter(lambda record: heard.append(record.getMessage()))
        wave = np.ones((256, 192), "F")
        x = jax.make_array_from_callback(wave.shape, rows, lambda index: wave[index])
        result = (jax.jit if process else hlotool.jit)(lambda x: abs(by_axis(x)).max())(x)
        print(json.dumps([float(result), heard]))
    """
    (ours, (message,)), (theirs, _) = processes.job(
        processes.write_host_script(tmp_path / "host.py", body), [tmp_path] * 2
    )
    assert not list(tmp_path.glob("*.hlotool"))  # the next start tries again
    assert ours == theirs == 256 * 192 and "for process 1" in message and "hlotool run" in message
