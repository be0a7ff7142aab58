"""The device has the last word. A CPU stands in for the GPU here, and every time is made up."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest
from support import assert_close, exchange, grid, noise, placed, shaped, sharded

import hlotool
from checks.gpu.kernels import kernels_of
from hlotool import target
from hlotool.driver.verification import memory
from hlotool.driver.workbench import Workbench
from hlotool.errors import Declined
from hlotool.ir import query
from hlotool.kernels.cpu import machine
from hlotool.kernels.description import PREFIX
from hlotool.tune import race, timing
from hlotool.xla.compiling.executable import Executable
from hlotool.xla.custom_calls import kernel_trial
from hlotool.xla.execution import profiler, trial
from hlotool.xla.execution.trial import Trial

X = noise((120, 90))


def by_axis(x):
    return jnp.fft.fft(jnp.fft.fft(x, axis=0), axis=1)


class Device:
    """Has seconds for each kind of program."""

    def __init__(self):
        self.finding = kernel_trial.Finding(is_right=True, error=0, seconds=1, cost=0.3)
        self.times = {"kernels": 1, "merged": 2, "original": 3}
        self.tried, self.timed = [], set()

    def kind(self, text):
        return "kernels" if PREFIX in text else "merged" if text.count(" fft(") == 1 else "original"

    def build(self, function=by_axis, **options):
        compiled = hlotool.jit(function, **options).lower(X).compile()
        assert_close(compiled(X), jax.jit(function)(X))
        return self.kind(compiled.as_text())


@pytest.fixture
def device(monkeypatch):
    def run(trial, executable, real=Trial._run):
        made.timed.add(kind := made.kind(executable.as_text()))
        return made.times[kind] / 100, real(trial, executable)[1]

    made = Device()
    monkeypatch.setenv("HLOTOOL_DEVICE_CHECK", "1")
    monkeypatch.setattr(target, "CPU", replace(target.CPU, is_checked=True))
    monkeypatch.setattr(kernel_trial, "tried", lambda kernel, _: made.tried.append(kernel) or made.finding)
    monkeypatch.setattr(Trial, "_run", run)
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 5)
    return made


def test_what_wins_on_the_device_is_used_and_paid_for_once(device, monkeypatch, tmp_path):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    assert device.build(cache_dir=tmp_path) == "kernels"
    assert len(device.tried) == 2 and device.timed == {"kernels", "merged", "original"}
    device.tried, device.timed = [], set()
    assert device.build(cache_dir=tmp_path) == "kernels"
    report = hlotool.jit(by_axis, cache_dir=tmp_path).report(X)
    assert not device.tried and not device.timed and "timed" in str(report)


@pytest.mark.parametrize(("alone", "whole", "chosen"), [(5, 2.5, "merged"), (5, 1, "kernels"), (0.3, 2.5, "merged")])
def test_whole_programs_decide_between_kernels_and_xlas_fft(device, alone, whole, chosen):
    device.finding, device.times["kernels"] = replace(device.finding, cost=alone), whole
    assert device.build() == chosen
    assert device.build(kernels=True) == "kernels"


def test_without_a_race_the_kernels_own_times_decide(device):
    device.finding = replace(device.finding, cost=5)
    assert device.build(lambda x: (jax.debug.callback(lambda: None), by_axis(x))[1]) == "merged"


def test_a_kernel_is_timed_by_the_devices_clock(monkeypatch):
    (kernel,) = kernels_of(lambda x: jnp.fft.fft(x * 3, axis=0), noise((28, 50)))
    monkeypatch.setattr(profiler, "seconds_by_instruction", lambda run, hlo: {"its only op": 20 * 7.0})
    assert kernel_trial.tried(kernel, jax.devices("cpu")[0]).seconds == 7


@pytest.mark.parametrize(("faster", "chosen"), [("", []), ("overlap", ["overlap"]), ("local copies", ["local copies"])])
def test_other_ways_to_exchange_are_raced(monkeypatch, faster, chosen):
    def build(bench, recipe, *rest, real=Workbench.build):
        if not isinstance(built := real(bench, recipe, *rest), str):
            ways[id(built.executable)] = [name for name in ("overlap", "local copies") if built.log.has(name)]
        return built

    def run(trial, executable, real=Trial._run):
        return 0.01 * np.prod([0.5 if x == faster else 2 for x in ways.get(id(executable), [])]), real(
            trial, executable
        )[1]

    ways, traits = {}, {"is_checked": True, "overlaps_exchanges": True, "copies_between_devices": True}
    monkeypatch.setenv("HLOTOOL_DEVICE_CHECK", "1")
    monkeypatch.setattr(target, "CPU", replace(target.CPU, **traits))
    monkeypatch.setattr(Workbench, "build", build)
    monkeypatch.setattr(Trial, "_run", run)
    monkeypatch.setattr(race, "_SALVAGE_SECONDS", 1e3)
    body = sharded(lambda x: jnp.fft.fft(exchange(jnp.fft.fft(x), "z", 2, 0)), mesh := grid(2, 1))
    function, x = hlotool.jit(body, kernels=False), placed(noise((6, 8, 22)), mesh)
    assert_close(function(x), jax.jit(body)(x))
    fired = {remark.subject for remark in function.report(x)._findings.fired}
    assert [name for name in ("overlap", "local copies") if name in fired] == chosen


@pytest.mark.parametrize(("merged", "chosen"), [(2, "merged"), (3.01, "merged"), (4, "original")])
def test_a_plan_stands_unless_the_original_is_clearly_faster(device, merged, chosen):
    device.times |= {"kernels": 5, "merged": merged}
    assert device.build() == chosen


@pytest.mark.parametrize("asked", [None, True])
def test_a_wrong_kernel_is_never_used(device, lenient, asked):
    device.finding = replace(device.finding, is_right=False, error=0.5)
    with pytest.warns(hlotool.FallbackWarning, match="is off by 5.0e-01") as caught:
        assert device.build(kernels=asked) == "merged"
    assert len(caught) == 1


def test_nothing_runs_without_free_memory(device, monkeypatch):
    monkeypatch.setattr(memory, "free_on", lambda _: 0)
    assert device.build() == "merged" and not device.tried and not device.timed
    assert "too little free memory" in str(hlotool.jit(by_axis).report(X))


@pytest.mark.parametrize("obstacle", ["effect", "endless loop"])
def test_a_program_that_may_not_run_again_has_only_its_kernels_checked(device, obstacle):
    def program(x):
        if obstacle == "effect":
            jax.debug.callback(lambda: None)
            return by_axis(x)
        return jax.lax.while_loop(lambda x: abs(x[0, 0]) < 1e3, by_axis, x)

    assert device.build(program) == "kernels" and device.tried and not device.timed


def test_a_setting_or_a_pin_skips_it(device, monkeypatch, tmp_path):
    tactics = tmp_path / "tactics.toml"
    assert device.build(tune=True, tune_budget=0.01, tactics=tactics) == "kernels" and device.tried
    device.tried, device.timed = [], set()
    assert device.build(tactics=tactics) == "kernels"
    monkeypatch.setenv("HLOTOOL_DEVICE_CHECK", "0")
    assert [device.build(), device.build(kernels=True)] == ["merged", "kernels"]
    assert not device.tried and not device.timed


def test_a_real_trial_tells_a_right_kernel_from_a_wrong_one(monkeypatch):
    def kernel_of(function):
        return kernels_of(lambda x: function(jnp.fft.fft(x, axis=0)), noise((28, 50)))[0]

    monkeypatch.setattr(kernel_trial, "_SAMPLED_POINTS", 28 * 20)
    cpu, right, other = jax.devices("cpu")[0], kernel_of(jnp.negative), kernel_of(jnp.conj)
    with jax.transfer_guard("disallow"), jax.numpy_dtype_promotion("strict"), jax.debug_nans():
        finding = kernel_trial.tried(right, cpu)
    assert finding.is_right and finding.error < 1e-6 and np.isfinite(finding.cost)
    generate = machine.object_code
    monkeypatch.setattr(machine, "object_code", lambda _, *how: generate(right, *how))
    assert not kernel_trial.tried(other, cpu).is_right


def test_a_trial_needs_finite_results_and_forgives_only_comparisons_of_results():
    x, cpu = noise((20, 30), "float32"), jax.devices("cpu")[0]
    (never,) = kernels_of(lambda x: jnp.fft.rfft(jnp.sqrt(-x)), x)
    (below_one,) = kernels_of(lambda x: jnp.fft.rfft(jnp.sqrt(x - x * x)), x)
    assert 0 < kernel_trial.tried(below_one, cpu).error < 1e-6
    with pytest.raises(Declined, match="proves nothing"):
        kernel_trial.tried(never, cpu)
    for picked, forgiven in ((lambda x, y: x > 0, False), (lambda x, y: y.real > 0, True)):
        (kernel,) = kernels_of(lambda x, picked=picked: jnp.where(picked(x, y := jnp.fft.fft(x)), y, 0), x)
        assert kernel_trial._may_flip(kernel) == forgiven


def test_a_plan_stands_if_cufft_has_no_room_for_the_original(device, monkeypatch):
    def run(trial, executable, real=Trial._run):
        if device.kind(executable.as_text()) == "original":
            raise jax.errors.JaxRuntimeError("INTERNAL: Failed to create cuFFT batched plan with scratch allocator")
        return real(trial, executable)

    monkeypatch.setattr(Trial, "_run", run)
    assert device.build() == "kernels"


def test_long_noise_is_repeated_on_the_device(monkeypatch):
    monkeypatch.setattr(trial, "_PERIOD", 101)
    lowered = jax.jit(jnp.negative).lower(shaped((30, 44), "complex64", grid()))
    executable = Executable(lowered.compile().runtime_executable())
    main = query.entry_function(lowered.compiler_ir())
    (x,) = Trial.with_noise(main, executable, target.Target.of(grid().devices.flat)).inputs
    assert x.shape == (30, 44) and len(np.unique(x)) == 6 * 101


def test_hosts_agree_when_one_finds_its_kernels_slow_or_cannot_compile_them(tmp_path):
    script = processes.write_host_script(
        tmp_path / "host.py",
        """
        import dataclasses, os
        from hlotool import target
        from hlotool.xla.custom_calls import kernel_trial
        target.CPU = dataclasses.replace(target.CPU, is_checked=True, autotunes=True)
        found, wave = [], np.random.default_rng(0).random((240, 180)).astype("F")
        x = jax.make_array_from_callback(wave.shape, rows, lambda index: wave[index])
        for factor, cost in ((2, 0.01), (3, 1e3 if process else 0.01), (4, 0.01)):
            if factor == 4 and process:
                os.environ["HLOTOOL_STRICT"] = "0"
                warnings.simplefilter("ignore", hlotool.FallbackWarning)
                Request.compile = lambda self, module: 1 / 0 if "_kernel_" in str(module) else _compile(self, module)
            kernel_trial.tried = lambda *_: kernel_trial.Finding(True, 0, 1, cost)
            function = lambda x: jnp.fft.ifft(x * factor)
            function = jax.shard_map(function, mesh=rows.mesh, in_specs=rows.spec, out_specs=rows.spec)
            compiled = hlotool.jit(function).lower(x).compile()
            for shard in compiled(x).addressable_shards:
                np.testing.assert_allclose(shard.data, np.fft.ifft(wave * factor)[shard.index], atol=1e-5)
            found.append("hlotool_kernel" in compiled.as_text())
        print(json.dumps(found))
        """,
    )
    assert (
        processes.job(script, [tmp_path / "a", tmp_path / "b"], HLOTOOL_DEVICE_CHECK="1") == [[True, False, False]] * 2
    )
