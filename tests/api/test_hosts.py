"""Two processes of one job, whose caches and data differ."""

import processes
import pytest

HOST = """
    from hlotool.xla.devices import peers
    wave = np.exp(2j * np.pi * (np.arange(120)[:, None] / 120 + np.arange(90) / 30)).astype("F")
    x = jax.make_array_from_callback(wave.shape, rows, lambda index: wave[index])

    # Its spectrum is a peak on one host, and rounding noise on the other.
    tuned = hlotool.jit(by_axis, out_shardings=rows, tune=True, tune_budget=1, tactics=sys.argv[3])
    for function in (hlotool.jit(by_axis, out_shardings=rows), tuned):
        function(x).block_until_ready()
    built = len(compiles)
    hlotool.jit(lambda x: jnp.fft.ifft2(x) + jnp.fft.ifft2(x * x), out_shardings=rows, verify=True)(x)

    peers._LOADING_PATIENCE_SECONDS = peers._PATIENCE_SECONDS = 0.1
    alone, messages = peers.Peers(f"alone/{process}", (0, 1)), []
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert not alone.start(None, loaded=[]).loads
    try:
        alone.gather(1)
    except hlotool.HlotoolError as error:
        messages = [str(caught[0].message), str(error)]
    print(json.dumps([built, messages]))
"""


@pytest.mark.slow
def test_all_load_or_all_compile_and_a_missing_host_is_named(tmp_path):
    script = processes.write_host_script(tmp_path / "host.py", HOST)
    for caches in ("ab", "ac"):
        first, second = processes.job(script, [tmp_path / name for name in caches], tmp_path / "tactics.toml")
        assert first[0] and second[0]
    assert ["process 1 did not reach" in message for message in first[1]] == [True, True]
    assert ["process 0 did not reach" in message for message in second[1]] == [True, True]
