"""Whole solver steps, in which FFTs alternate with transcendental functions, products, gathers and sums."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from hlotool.bench.workloads.workload import Argument, Workload

_LAMPS = 7  # along each side of the array that lights the specimen
_FRAME, _HOP = 768, 192
_COILS, _TRACKS = 10, 20


def beam(field: Array, lattice: Array) -> Array:
    """Light in a crystal whose nonlinearity saturates."""
    k = 2 * jnp.pi * jnp.fft.fftfreq(len(field))
    diffraction = jnp.exp(-0.4j * (k[:, None] ** 2 + k**2))

    def step(_: Array, field: Array) -> Array:
        field = jnp.fft.ifft2(diffraction * jnp.fft.fft2(field))
        return field * jnp.exp(-0.15j / (1 + lattice**2 + jnp.abs(field) ** 2))

    return lax.fori_loop(0, 14, step, field)


def surface_flow(buoyancy: Array) -> Array:
    """The surface quasi-geostrophic equation in flux form, dealiased by the two-thirds rule."""
    edge = len(buoyancy)
    ky, kx = 2 * jnp.pi * jnp.fft.fftfreq(edge)[:, None], 2 * jnp.pi * jnp.fft.rfftfreq(edge)
    k = jnp.hypot(kx, ky)
    damping = jnp.exp(-0.01 * k**4) * (k < 2 * jnp.pi / 3)

    def step(_: Array, spectrum: Array) -> Array:
        stream = spectrum / jnp.where(k > 0, k, 1)
        u, v, carried = (jnp.fft.irfft2(x, (edge, edge)) for x in (-1j * ky * stream, 1j * kx * stream, spectrum))
        outflow = 1j * (kx * jnp.fft.rfft2(u * carried) + ky * jnp.fft.rfft2(v * carried))
        return damping * (spectrum - 0.05 * outflow)

    return jnp.fft.irfft2(lax.fori_loop(0, 7, step, damping * jnp.fft.rfft2(buoyancy)), (edge, edge))


def patch_loss(spectrum: Array, pupil: Array, photos: Array, corners: Array) -> tuple[Array, tuple[Array, Array]]:
    """Fourier ptychography: each lamp moves another patch of the specimen's spectrum into the pupil."""

    def loss(spectrum: Array, pupil: Array) -> Array:
        patches = jax.vmap(lambda corner: lax.dynamic_slice(spectrum, corner, pupil.shape))(corners)
        waves = jnp.fft.ifft2(pupil * patches, norm="ortho")
        return jnp.mean((jnp.log1p(waves.real**2 + waves.imag**2) - photos) ** 2)

    return jax.value_and_grad(loss, (0, 1))(spectrum, pupil)


def spectrogram(sound: Array) -> Array:
    starts = _HOP * jnp.arange((sound.shape[1] - _FRAME) // _HOP + 1)
    frames = sound[:, starts[:, None] + jnp.arange(_FRAME)]
    return 10 * jnp.log10(1e-2 + jnp.abs(jnp.fft.rfft(jnp.blackman(_FRAME) * frames)) ** 2)


def coil_sum(measured: Array, sensitivities: Array) -> Array:
    """Landweber iterations for an MRI scan that kept every third line."""
    kept = (jnp.arange(measured.shape[1]) % 3 == 0)[:, None]

    def step(_: Array, image: Array) -> Array:
        residual = kept * (measured - jnp.fft.fft2(sensitivities * image, norm="ortho"))
        return image + 0.5 * jnp.sum(sensitivities.conj() * jnp.fft.ifft2(residual, norm="ortho"), 0)

    return lax.fori_loop(0, 4, step, jnp.zeros_like(measured[0]))


def reverberation(tracks: Array, responses: Array) -> Array:
    """Each track with a decaying response as long as itself, and then a soft limiter."""
    length = tracks.shape[1]
    decaying = responses * jnp.exp(-5 * jnp.arange(length) / length)
    wet = jnp.fft.irfft(jnp.fft.rfft(tracks, 2 * length) * jnp.fft.rfft(decaying, 2 * length))
    return jnp.tanh(0.6 * tracks + wet[:, :length])


def _squares(*dtypes: str) -> Callable[[int, str], list[Argument]]:
    return lambda edge, _: [Argument((edge, edge), dtype, P()) for dtype in dtypes]


def _specimen(edge: int, _: str) -> list[Argument]:
    patch = edge // 4
    offsets = np.linspace(0, edge - patch, _LAMPS).astype(np.int32)
    corners = np.stack(np.meshgrid(offsets, offsets), -1).reshape(-1, 2)
    return [
        Argument((edge, edge), "complex64", P()),
        Argument((patch, patch), "complex64", P()),
        Argument((len(corners), patch, patch), "float32", P()),
        Argument(corners.shape, "int32", P(), values=corners),
    ]


def _recording(thousands: int, _: str) -> list[Argument]:
    return [Argument((6, 1000 * thousands), "float32", P())]


def _scan(edge: int, _: str) -> list[Argument]:
    return [Argument((_COILS, edge, edge), "complex64", P(), scale) for scale in (1.0, (2 * _COILS) ** -0.5)]


def _tracks(length: int, _: str) -> list[Argument]:
    return [Argument((_TRACKS, length), "float32", P(), scale) for scale in (1.0, length**-0.5)]


def _workload(name: str, summary: str, program: Callable, arguments: Callable, cpu: int, gpu: int) -> Workload:
    return Workload(name, summary, program, arguments, cpu_size=cpu, gpu_size=gpu)


STEPS = (
    _workload("split_step", "14 split steps, with exp in the loop", beam, _squares("complex64", "float32"), 640, 3072),
    _workload("nonlinear_term", "7 pseudo-spectral steps of a 2-D flow", surface_flow, _squares("float32"), 640, 3072),
    _workload("patch_loss", "a loss and its gradient over patches at traced offsets", patch_loss, _specimen, 768, 3072),
    _workload("spectrogram", "of overlapping frames (size: thousands of samples)", spectrogram, _recording, 360, 7200),
    _workload("coil_sum", f"4 MRI iterations, each with a sum over {_COILS} coils", coil_sum, _scan, 384, 1536),
    _workload("long_convolution", f"of {_TRACKS} tracks, by FFT (size: length)", reverberation, _tracks, 98304, 786432),
)
