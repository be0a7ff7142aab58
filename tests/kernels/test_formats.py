"""A kernel as text: what the verifier refuses, what the printer shows, and every format that users hold.

Never write the samples again with newer code. Each is `optimize --kernels` of `sampled`.
"""

import json
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cli_support import hlotool_cli  # noqa: F401
from jax import lax
from kernel_support import check_alone
from support import assert_close, grid, noise, parsed, run_module

from checks.gpu.kernels import simulated
from hlotool.cache import object_code
from hlotool.cache.key import Key
from hlotool.cache.store import Store
from hlotool.kernels import calls, formats
from hlotool.kernels.description import Access, Array, Binding, Kernel, Shift
from hlotool.kernels.ops import Constant, Dft, Load, Map, Reduce, Store as Write, Take
from hlotool.kernels.printer import printed
from hlotool.kernels.verifier import verify
from hlotool.layout.piecewise import Piecewise
from hlotool.xla.custom_calls import ffi

SAMPLES = Path(__file__).parents[1] / "samples"
FILES = {1: SAMPLES / "release" / "kernels.mlir", 2: SAMPLES / "kernels_format_2.mlir"}
ROW, FIRST = Piecewise.listing(range(6)), Piecewise.listing([0])
KERNEL = Kernel(
    "f32",
    (1, 5),
    (Array("f32", 2, 42), Array("i32", 1, 1)),
    (Array("f32", 2, 30), Array("f32", 1, 1)),
    (
        Access(0, (0, 6), Piecewise.listing([3, 2, 1, 0, None, None]), (Shift(1, 6, 2),)),
        Access(1, (0, 0), FIRST),
        Access(2, (0, 6), ROW),
        Access(3, (0, 0), FIRST),
    ),
    (
        Load(0, 0),
        Constant("f32", 0.5),
        Map("multiply", "f32", (0, 1)),
        Dft("FFT", 6, (2, 0)),
        Take(ROW, 0, (3,)),
        Take(ROW, 1, (3,)),
        Write(2, "", (4, 5)),
        Reduce("maximum", 6, (4,)),
        Take(FIRST, 0, (7,)),
        Write(3, "add", (8,)),
    ),
    Binding((1, 1, 1, 1)),
)


def sampled(x, h, start):
    rows = lax.dynamic_slice_in_dim(x, start, 6)
    spectrum = jnp.fft.fftshift(jnp.fft.fft(rows, 24), -1) / h
    y = jnp.fft.irfft(jnp.fft.ifft(spectrum)[:, :7], axis=0)
    return lax.dynamic_update_slice_in_dim(jnp.ones((14, 7)), y, start, 0)


def changed(field, place, value):
    items = getattr(KERNEL, field)
    value = replace(items[place], **value) if isinstance(value, dict) else value
    return replace(KERNEL, **{field: (*items[:place], value, *items[place + 1 :])})


BAD = {
    "not yet defined": [changed("ops", 2, {"operands": (0, 2)}), changed("ops", 2, {"operands": (0, -1)})],
    "through a take": [changed("ops", 7, {"operands": (3,)})],
    "differ in length": [changed("ops", 3, {"length": 7})],
    "do not fit it": [
        changed("ops", 0, Load(0, 2)),
        changed("ops", 0, Load(2, 0)),
        changed("ops", 1, Constant("f64", 0.5)),
        changed("ops", 2, {"operands": (0,)}),
        changed("ops", 2, {"function": "LT"}),
        changed("ops", 3, {"operands": (2,)}),
        changed("ops", 4, {"row": Piecewise.listing(range(1, 7))}),
        changed("ops", 4, {"operands": (2,)}),
        changed("ops", 7, {"function": "subtract"}),
        changed("ops", 8, {"part": 1}),
        changed("ops", 6, {"operands": (4,)}),
        changed("ops", 6, {"access": 0}),
        replace(KERNEL, precision="f64"),
    ],
    "an element twice": [
        changed("ops", 9, {"function": ""}),
        changed("accesses", 2, {"row": Piecewise.listing([0, 1, 2, 3, 4, 4])}),
        changed("accesses", 2, {"strides": (0, 0)}),
    ],
    "does not fit the batch": [changed("accesses", 1, {"strides": (0,)})],
    "leaves its array": [
        changed("accesses", 0, {"shifts": (Shift(1, 6, 3),)}),
        changed("accesses", 0, {"strides": (0, -6)}),
        changed("results", 0, Array("f32", 2, 29)),
    ],
    "does not part": [replace(KERNEL, binding=Binding((4, 1, 1, 1)))],
    "buffer that it takes": [replace(KERNEL, binding=Binding((1, 1, 1, 1), ((2, 0),)))],
}


@pytest.mark.parametrize("fault", BAD)
def test_the_verifier_names_each_fault(fault):
    verify(KERNEL)
    for kernel in BAD[fault]:
        with pytest.raises(ValueError, match=fault):
            verify(kernel)


def test_the_printer_shows_every_op():
    assert printed(KERNEL).splitlines() == [
        "in0: complex<f32>[42], in1: i32[1], out0: complex<f32>[30], out1: f32[1]",
        "for i1 < 5:",
        "  %0 = load.real in0[6*i1 + 6*clamp(in1[0], 2) + 3:-1:-1 _2] : f32",
        "  %1 = constant 0.5 : f32",
        "  %2 = multiply %0, %1 : f32",
        "  %3 = fft %2, %0 length=6 : f32",
        "  %4 = take %3 [0:6] : f32",
        "  %5 = take.imag %3 [0:6] : f32",
        "  store %4, %5 to out0[6*i1 + 0:6]",
        "  %7 = reduce.maximum %4 : f32",
        "  %8 = take %7 [0] : f32",
        "  store.add %8 to out1[0]",
    ]


def test_a_text_reads_back_unless_it_is_newer():
    again = formats.parsed(KERNEL.text)
    assert (again.name, again.ops, again.accesses) == (KERNEL.name, KERNEL.ops, KERNEL.accesses)
    with pytest.raises(ValueError, match="newer hlotool"):
        formats.parsed(json.dumps([99]))


@pytest.mark.parametrize("version", FILES)
def test_a_file_opens_and_runs(version, hlotool_cli, tmp_path):
    x, h, module = noise((9, 20)), noise((24,)), parsed(FILES[version].read_text())
    assert {json.loads(text)[0] for text in calls.texts_in(module)} == {version}
    for start in map(np.int32, (-2, 1, 99)):
        (found,) = run_module(module, grid(1, 1), *map(jnp.asarray, (x, h, start)))
        assert_close(found[0], sampled(x, h, start))
    for kernel in calls.declared_in(module):
        check_alone(kernel)
        simulated(kernel)
    (tmp_path / "model.mlir").write_text(jax.jit(sampled).lower(x, h, np.int32(0)).as_text())
    assert hlotool_cli("optimize", FILES[version], "--target", "cpu", "-o", "again.mlir").code == 0
    assert hlotool_cli("verify", "model.mlir", "again.mlir").code == 0


@pytest.mark.parametrize("version", FILES)
def test_a_cached_list_registers_its_kernels_under_their_old_names(version, tmp_path):
    """Spaces give each a name that no other test has registered."""
    texts = [f"{text} " for text in calls.texts_in(parsed(FILES[version].read_text()))]
    names = {formats.parsed(text).name for text in texts}
    assert all(f"@{formats.parsed(text[:-1]).name}(" in FILES[version].read_text() for text in texts)
    store, payload = Store.at(tmp_path), b"hlotool kernels 1\n" + json.dumps(texts).encode() + b"\nexecutable"
    store.put(Key("executable", {}), "sampled", payload)
    assert not any(map(ffi.is_registered, names))
    assert object_code.register_named(store, names | {"other"}) == {"other"}
    assert all(map(ffi.is_registered, names))
