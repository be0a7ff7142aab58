"""The acoustic wave of `stencils`, written for Devito."""

import time
from collections.abc import Sequence

import jax
import numpy as np

from hlotool.bench.workloads import stencils
from hlotool.target import cores

_SETTLING_SECONDS = 0.03  # OpenMP's threads spin after their work, and would slow the next contender


class Wave:
    def __init__(self, inputs: Sequence[jax.Array]) -> None:
        import devito

        start = time.perf_counter()
        before, now, medium, signal = map(np.asarray, inputs)
        self._start, self._steps = (before, now), len(signal)
        grid = devito.Grid(now.shape, extent=tuple(side - 1.0 for side in now.shape))
        self._pressure = p = devito.TimeFunction(name="p", grid=grid, time_order=2, space_order=stencils.WAVE_ORDER)
        speed = devito.Function(name="speed", grid=grid)
        speed.data[:] = medium
        source = devito.SparseTimeFunction(name="source", grid=grid, npoint=1, nt=self._steps + 1)
        source.coordinates.data[0] = stencils.source_of(len(now))
        source.data[1:, 0] = signal
        step = devito.Eq(p.forward, 2 * p - p.backward + speed * p.laplace)
        self._operator = devito.Operator(
            [step, source.inject(p.forward, expr=source)], subs=grid.spacing_map, language="openmp"
        )
        self._arguments = {"time_m": 1, "time_M": self._steps, "nthreads": cores()}
        tuned = self._operator.arguments(**self._arguments, autotune=("aggressive", "preemptive"))
        self._arguments |= {name: size for name, size in tuned.items() if "_blk" in name and name.endswith("_size")}
        self.compile_seconds = time.perf_counter() - start

    def sample(self) -> float:
        """By Devito's own timers, which leave out the Python that prepares its arguments."""
        self._pressure.data[0], self._pressure.data[1] = self._start
        sections = self._operator.apply(**self._arguments)
        time.sleep(_SETTLING_SECONDS)
        return sum(section.time for section in sections.values())

    def result(self) -> list[jax.Array]:
        self.sample()
        return [jax.numpy.array(self._pressure.data[level % 3]) for level in (self._steps, self._steps + 1)]
