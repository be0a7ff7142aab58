"""The workloads compute what their names say, at every size that they accept."""

import jax
import numpy as np
import pytest

from hlotool.bench.measuring import arrays
from hlotool.bench.workloads import catalog
from hlotool.bench.workloads.workload import Job


def job_of(name, size, platform="cpu"):
    workload = catalog.WORKLOADS[name]
    if workload.needs:
        pytest.importorskip(workload.needs)
    return Job(workload, workload.arguments(size, platform), jax.devices("cpu"))


def inverse(x):
    return np.moveaxis(np.fft.ifftn(x, axes=(-3, -2, -1)), -1, -3)


REFERENCES = {
    "pencil_ifft": inverse,
    "pencil_3x2": inverse,
    "pencil_box": inverse,
    "pencil_c128": inverse,
    "pencil_batch": inverse,
    "pencil_scan": inverse,
    "pencil_axis": np.fft.ifftn,
    "pencil_slabs": lambda x: np.moveaxis(np.fft.ifftn(x), 0, -1),
    "pencil_fft": lambda x: np.moveaxis(np.fft.fftn(x), 0, -1),
    "sharded_fftn": np.fft.fftn,
    "newton_loop": lambda x: np.hypot(x, 1),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_against_numpy(name):
    job = job_of(name, 24)
    with job.precision():
        (x,) = arrays.random_inputs(job, job.shapes)
        result = jax.jit(job.function)(x)
    expected = REFERENCES[name](np.asarray(x))
    assert result.dtype == job.arguments[0].dtype
    np.testing.assert_allclose(result, expected, atol=arrays.TOLERANCES[result.dtype.name] * np.abs(expected).max())


@pytest.mark.parametrize("name", [workload.name for workload in (*catalog.CORE, *catalog.VARIANTS)])
def test_default_and_awkward_sizes_fit(name):
    workload = catalog.WORKLOADS[name]
    awkward = -(-workload.least_size // workload.size_step) * workload.size_step + workload.size_step
    for platform, size in (("cpu", workload.cpu_size), ("gpu", workload.gpu_size), ("cpu", awkward)):
        job = job_of(name, workload.size_on(platform, size), platform)
        with job.precision():
            assert jax.eval_shape(job.function, *job.shapes).size > 0
