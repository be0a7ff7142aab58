"""A module that is lowered for CUDA also runs on the CPU, whose inverse real FFT follows NumPy's convention."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jaxlib.mlir import ir
from spectral import SIMPLIFY
from support import P, assert_close, check, grid, noise, optimized, plans_on, shaped

from hlotool.ir import query
from hlotool.ir.builder import rebuild
from hlotool.ir.emit import emit
from hlotool.ir.graph import Kind
from hlotool.ir.lift import lift
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_plan, plans_for
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.xla.compiling import irfft
from hlotool.xla.compiling.lowered import LoweredCompiler


def for_cuda(function, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).compiler_ir()


def op_names(module):
    return [query.name_of(operation) for operation in query.nested(module.operation)]


def jax_symmetrizes():
    return op_names(for_cuda(jnp.fft.irfft2, noise((3, 4)))).count("stablehlo.fft") == 1


needs_symmetrizing = pytest.mark.skipif(not jax_symmetrizes(), reason="this JAX splits the transform instead")


def run_on_cpu(module, function, *args):
    return LoweredCompiler(jax.jit(function).lower(*args)).compile(module)(*args)


def spectra_of_several_axes(module, *args):
    """The operand and the lengths of each inverse real FFT over several axes."""
    graph = lift(module)
    for fft in graph.nodes:
        if fft.kind is Kind.FFT and fft.transform.type == "IRFFT" and len(fft.axes) > 1:
            same_signature = partial(lambda shape, a, b: jnp.full(shape, (a * b).sum()), fft.operands[0].shape)
            with module.context:
                signature = ir.Module.parse(str(for_cuda(same_signature, *args)), module.context)
                probe = emit(replace(graph, results=fft.operands), signature)
            yield run_on_cpu(probe, same_signature, *args), fft.transform.lengths


def rewritten_for_cuda(function, *args):
    original = for_cuda(function, *args)
    with original.context:
        stripped, log = irfft.without_symmetrizing(original), Log()
        module = emit(apply_plan(lift(stripped), SIMPLIFY, log), stripped)
        if stripped is not original:
            irfft.symmetrize(module)
    return module, log


@needs_symmetrizing
@pytest.mark.parametrize("lengths", [(5, 10), (6, 9), (3, 5, 2), (3, 1, 7)])
def test_the_ops_come_off_and_go_back_on(lengths):
    def program(x):
        return jnp.fft.irfftn(x, lengths, range(-len(lengths), 0))

    x = noise((2, *lengths[:-1], lengths[-1] // 2 + 1))
    wanted, original = np.fft.irfftn(x, lengths, range(-len(lengths), 0)), for_cuda(program, x)
    before = op_names(original)
    with original.context:
        module = irfft.without_symmetrizing(original)
        assert "stablehlo.reverse" not in op_names(module)
        assert_close(run_on_cpu(module, program, x), wanted)
        irfft.symmetrize(module)
    assert op_names(module) == op_names(original) == before
    assert_close(run_on_cpu(module, program, x), wanted)


def test_a_users_own_ops_before_the_transform_stay():
    module = jax.jit(lambda x: lax.fft(x[::-1] * 0.5, lax.FftType.IRFFT, (5, 10))).lower(noise((5, 6))).compiler_ir()
    with module.context:
        assert irfft.without_symmetrizing(module) is module


PROGRAMS = {
    "linearity": lambda np, a, b: np.fft.irfft2(a) + 2 * np.fft.irfft2(b),
    "cancel FFTs": lambda np, a, b: np.fft.irfft2(np.fft.rfft2(a.real), a.shape)[:, :1] + np.fft.irfft2(b),
    "prune": lambda np, a, b: np.fft.irfft2(a[:, :2] * b[:, :2], (7, 10)),
    "real FFTs": lambda np, a, b: (
        np.fft.ifft2(np.fft.fft2(a.real) * b).real + np.fft.irfft(np.fft.ifft(b[:, :4], axis=0))
    ),
}


@pytest.mark.parametrize("rewrite", PROGRAMS)
def test_cufft_is_given_only_symmetric_spectra(rewrite):
    def program(a, b):
        return PROGRAMS[rewrite](jnp, a, b)

    args = noise((7, 6)), noise((7, 6), seed=1)
    module, log = rewritten_for_cuda(program, *args)
    assert log.has(rewrite)
    assert_close(run_on_cpu(module, program, *args), PROGRAMS[rewrite](np, *args))
    for spectrum, lengths in spectra_of_several_axes(module, *args):
        assert_close(spectrum, np.fft.rfft2(np.fft.irfft2(spectrum, lengths)))


def with_cufft_stand_in(graph):
    """Each 1-D inverse real FFT also adds the imaginary parts that NumPy ignores."""

    def leak(build, node, new):
        if node.kind is not Kind.FFT or node.transform.type != "IRFFT" or len(node.axes) > 1:
            return None
        spectrum, last = new(node.operands[0]), len(node.shape) - 1
        result, imaginary = build.copy(node, [spectrum]), build.pointwise("imag", spectrum, element="f32")
        for edge in [0, node.shape[-1] // 2][: 2 - node.shape[-1] % 2]:
            part = build.slice(imaginary, {last: (edge, edge + 1, 1)})
            result = build.pointwise("add", result, build.broadcast(part, node.shape, range(last + 1)))
        return result

    return rebuild(graph, leak)


@pytest.mark.parametrize("length", [40, 41])
def test_a_1d_transform_that_a_rewrite_made_gets_real_edges(length):
    def derivative(modes):
        return jnp.fft.irfft2(jnp.pad(1j * modes, ((0, 28), (0, 0))).T.T, (32, length), axes=(0, 1)).T[:, :4].T

    def on_gpu(plan):
        return lambda graph, log: with_cufft_stand_in(apply_plan(graph, plan, log))

    plan, modes = plans_on("gpu")[0], noise((4, 21))
    assert [len(fft.axes) for fft in check(derivative, modes, using=on_gpu(plan)).nodes(Kind.FFT)] == [1, 1]
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(derivative, modes, using=on_gpu(replace(plan, target=replace(plan.target, reads_edge_bins=False))))


def test_a_1d_transform_that_the_user_wrote_stays_as_it_is():
    result = check(jnp.fft.irfft, noise((4, 21)), using=plans_on("gpu")[0])
    assert not result.count(Kind.POINTWISE)


@pytest.mark.parametrize(
    ("version", "kind", "is_rewritten"),
    [
        ("PJRT C API\ncuda 12090", "Tesla T4", True),
        ("PJRT C API\nrocm 70000", "gfx942", False),
        ("", "Max 1550", False),
    ],
)
def test_only_cuda_gets_the_gpus_plans(version, kind, is_rewritten):
    client = SimpleNamespace(platform_version=version)
    target = Target.of([SimpleNamespace(platform="gpu", device_kind=kind, client=client, process_index=0)])
    assert bool(plans_for(target, Settings())) == is_rewritten


@pytest.mark.parametrize("count", [1, 8])
def test_the_pipeline_sees_through_them_for_an_h100(h100s, count):
    def program(a, b):
        return jnp.fft.irfftn(a, axes=(1, 2)) - jnp.fft.irfftn(b, axes=(1, 2))

    spectrum = shaped((24, 360, 251), "complex64", grid(count, 1, h100s), P("z"))
    outcome = optimized(program, spectrum, spectrum)
    assert outcome.chosen.log.has("linearity")
    assert outcome.chosen.hlo.count("fft") * 2 == outcome.original.hlo.count("fft")
    assert ("stablehlo.reverse" in op_names(outcome.chosen.module)) >= jax_symmetrizes()
