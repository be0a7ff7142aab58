"""The PTX of generated kernels, in the simulator and through ptxas. Neither needs a GPU."""

import re
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, noise

from checks.generator.kernel_programs import KernelProgram
from checks.gpu import simulator
from checks.gpu.kernels import assembled, kernels_of, launch_of, simulated, untouched
from checks.gpu.memory import KernelFault
from hlotool.kernels.gpu import assembler, ptx
from hlotool.kernels.gpu.backend import GpuBackend
from hlotool.kernels.gpu.ptx import Launch

fft = jnp.fft


def kernel_of(function, shape, dtype="complex64"):
    (kernel,) = kernels_of(function, jax.ShapeDtypeStruct(shape, dtype))
    return kernel


def check(kernel):
    if assembler.ptxas("sm_90"):
        assembled(kernel)
    return simulated(kernel)


@pytest.mark.parametrize("seed", range(10))
def test_random_views_and_chains(seed, x64):
    program = KernelProgram(seed)
    assert [check(kernel) for kernel in kernels_of(program, *program.arguments)]


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (fft.ifft, (4, 2048), "complex64"),
        (partial(fft.fft, axis=0), (4096, 8), "complex64"),
        (partial(fft.fft, axis=0), (512, 16), "complex128"),
        (partial(fft.rfft, axis=0), (1024, 32), "float32"),
        (partial(fft.irfft, axis=0), (513, 32), "complex64"),
        (lambda x: fft.fft(x).T, (16, 1024), "complex64"),
    ],
)
def test_any_axis_uses_whole_sectors_and_spares_the_banks(function, shape, dtype, x64):
    counts = check(kernel_of(function, shape, dtype))
    assert counts.useful_share == 1 and counts.conflicts <= 0.25


def test_a_smaller_shared_memory_gets_a_narrower_tile():
    kernel = kernel_of(partial(fft.fft, axis=0), (4096, 6))
    launch = (backend := GpuBackend(99 << 10, "sm_86")).emit(kernel, backend.chosen(kernel))
    assert launch.shared_bytes <= 99 << 10 < launch_of(kernel).shared_bytes
    simulated(kernel, launch)


@pytest.mark.parametrize("axis", [0, 1])
def test_indices_past_two_to_the_32(axis):
    shape = ((1 << 26) + 3, 96)[:: 1 if axis else -1]
    kernel = kernel_of(partial(fft.fft, axis=axis), shape)
    x, y = (np.moveaxis(untouched(array).reshape(shape), axis, 1) for array in kernel.arrays)
    x[-3:], launch = noise((3, 96)), launch_of(kernel)
    simulator.run(launch, [np.moveaxis(array, 1, axis) for array in (x, y)], [launch.blocks - 1])
    assert_close(y[-3:], np.fft.fft(x[-3:]))


def test_a_nan_spoils_only_its_own_row_and_edge_bins_are_real():
    x, y = noise((9, 33)), np.zeros((9, 64), np.float32)
    x[2, 5], x.imag[:, [0, 32]] = np.nan, np.inf
    simulator.run(launch_of(kernel_of(fft.irfft, x.shape)), [x, y])
    x.imag[:, [0, 32]] = 0
    assert_close(np.delete(y, 2, 0), np.fft.irfft(np.delete(x, 2, 0)))


def test_each_missing_barrier_is_a_fault():
    launch = launch_of(kernel := kernel_of(fft.fft, (4, 512)))
    barriers = list(re.finditer(r"bar\.sync\s+0;", launch.ptx))
    assert len(barriers) == 3
    for barrier in barriers:
        with pytest.raises(KernelFault, match="race"):
            simulated(kernel, replace(launch, ptx=launch.ptx[: barrier.start()] + launch.ptx[barrier.end() :]))


def test_a_short_buffer_or_tile_and_blocks_that_overlap_are_faults():
    launch, x = launch_of(kernel_of(fft.fft, (8, 512))), noise((8, 512))
    for changed, result, blocks, message in [
        (launch, x.ravel()[:-1].copy(), None, "range of its buffer"),
        (replace(launch, shared_bytes=4 * 512 * 8), x.copy(), None, "range of shared memory"),
        (launch, x, None, "read-only"),
        (replace(launch, threads=64), x.copy(), None, "launch"),
        (launch, x.copy(), [0, 2], "a race"),
    ]:
        with pytest.raises(KernelFault, match=message):
            simulator.run(changed, [x, result], blocks)


STRIDED = """
.extern .shared .align 16 .b8 tile[];
.visible .entry strided(.param .u64 out)
.reqntid 32
{
    ld.param.b64 %rd1, [out];
    mul.wide.u32 %rd2, %tid.x, STRIDE;
    add.s64 %rd3, %rd1, %rd2;
    st.shared.b32 [%rd2], %tid.x;
    ld.shared.b32 %r1, [%rd2+OFFSET];
    st.global.b32 [%rd3], %r1;
    ret;
}
"""


@pytest.mark.parametrize(("words", "useful", "conflicts"), [(1, 1, 0), (2, 0.5, 1), (32, 0.125, 31), (33, 0.125, 0)])
def test_sectors_and_conflicts_are_counted_as_in_a_textbook(words, useful, conflicts):
    launch, out = Launch(STRIDED.replace("STRIDE", str(4 * words)), 1, 32, 8192), np.zeros((32, words), np.int32)
    counts = simulator.run(replace(launch, ptx=launch.ptx.replace("OFFSET", "0")), [out])
    assert (counts.useful_share, counts.conflicts, out[:, 0].tolist()) == (useful, conflicts, list(range(32)))
    with pytest.raises(KernelFault, match="nothing has written"):
        simulator.run(replace(launch, ptx=launch.ptx.replace("OFFSET", "4")), [out])


def test_the_assembler_refuses_garbage_and_shows_spills():
    if not assembler.ptxas("sm_90"):
        pytest.skip("needs ptxas")
    text = launch_of(kernel_of(fft.fft, (4, 512))).ptx
    with pytest.raises(ValueError, match="error"):
        assembler.assembled(text.replace("bar.sync", "bar.sink"), "sm_90")
    assert assembler.assembled(re.sub(r"\.minnctapersm \d+", ".maxnreg 24", text), "sm_80").spilled_bytes


def test_a_block_that_does_not_fit_an_a100_is_a_fault(monkeypatch):
    if not assembler.ptxas("sm_90"):
        pytest.skip("needs ptxas")
    launch = launch_of(kernel := kernel_of(fft.fft, (4, 512)))
    monkeypatch.setattr(ptx, "compiled", lambda *_: replace(launch, shared_bytes=164 << 10))
    with pytest.raises(KernelFault, match="sm_80"):
        assembled(kernel, "sm_80")


def test_a_kernel_that_spills_or_crashes_ptxas_gets_more_registers_and_then_a_narrower_tile(monkeypatch):
    def spilling(text, _):
        asked.append([int(re.search(rf"\.{name} (\d+)", text)[1]) for name in ("reqntid", "minnctapersm")])
        if len(asked) == 1:
            raise ChildProcessError
        return assembler.Assembly(64, spilled_bytes=8 * (len(asked) < 3))

    asked, kernel = [], kernel_of(partial(fft.fft, axis=0), (2048, 12))
    monkeypatch.setattr(assembler, "ptxas", lambda _: "ptxas")
    monkeypatch.setattr(assembler, "assembled", spilling)
    backend = GpuBackend(162 << 10, "sm_90")
    simulated(kernel, backend.emit(kernel, backend.chosen(kernel)))
    assert asked == [[512, 2], [512, 1], [256, 4]]


@pytest.mark.parametrize(("length", "dtype"), [(11 * 13, "complex128"), (368, "complex64"), (31 * 4, "complex64")])
def test_butterflies_of_larger_primes(length, dtype, x64):
    check(kernel_of(fft.fft, (8, length), dtype))
