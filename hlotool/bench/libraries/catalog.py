"""The workloads of the group `libraries`."""

from collections.abc import Callable

from jax.sharding import PartitionSpec as P

from hlotool.bench.libraries.workload import LibraryWorkload, Setup
from hlotool.bench.workloads.workload import Argument


def _entry(
    name: str, summary: str, setup: str, noise: Callable[[int], tuple[int, ...]], cpu: int, gpu: int, least: int = 16
) -> LibraryWorkload:
    def arguments(size: int, _: str) -> list[Argument]:
        return [Argument(noise(size), "float32", P())]

    program = Setup(*setup.split("."))
    # The libraries' real FFTs assume an even edge.
    return LibraryWorkload(name, summary, program, arguments, cpu_size=cpu, gpu_size=gpu, size_step=2, least_size=least)


LIBRARIES = (
    _entry("exponax_ks", "2-D Kuramoto-Sivashinsky rollout", "on_exponax.flame_front", lambda n: (1, n, n), 384, 2048),
    _entry(
        "exponax_grad", "gradient through Kolmogorov flow", "on_exponax.assimilation", lambda n: (2, 1, n, n), 256, 1024
    ),
    _entry("cfd_vortices", "spectral 2-D decaying flow", "on_jax_cfd.decaying_vortices", lambda n: (n, n), 384, 2048),
    _entry("cfd_box", "finite-volume 3-D forced flow", "on_jax_cfd.stirred_box", lambda n: (3, n, n, n), 64, 256),
    _entry("jaxpm_leapfrog", "particle-mesh run", "on_jaxpm.collapse", lambda n: (n, n, n), 40, 192),
    _entry("jaxpm_grad", "gradient through paint and read", "on_jaxpm.binding_energy", lambda n: (n, n, n, 3), 56, 256),
    _entry("dlux_grad", "gradient through a coronagraph", "on_dlux.coronagraph", lambda n: (n, n), 256, 1024),
    _entry(
        "fno_step", "PDEquinox FNO training step", "on_pdequinox.training_step", lambda n: (4, 2, n, n), 96, 512, 32
    ),
    _entry("scipy_deblur", "deconvolution with fftconvolve", "on_scipy.deblur", lambda n: (n, n), 768, 4096, 22),
    _entry("scipy_dct", "screened Poisson solve by DCT", "on_scipy.screened_poisson", lambda n: (3, n, n), 768, 4096),
    _entry("scipy_stft", "stft and back (size: 1000 samples)", "on_scipy.whiten", lambda n: (2, 1000 * n), 960, 28800),
)
