"""Runs a program under JAX's profiler, and tells how long each of its HLO instructions took."""

import re
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from hlotool.errors import HlotoolError, first_line
from hlotool.xla.hlo import parser, traffic

_END = "end: "


class Span(NamedTuple):
    start: float  # in seconds
    end: float
    name: str


def seconds_by_instruction(run: Callable[[], object], hlo: parser.Module) -> dict[str, float]:
    """`run` calls the program and waits for it."""
    ops = [op for body in hlo.computations.values() for op in body.values()]
    with tempfile.TemporaryDirectory(prefix="hlotool-profile-") as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "builtin type .* has no __module__", DeprecationWarning)
        _record(run, folder)
        files = [jax.profiler.ProfileData.from_file(str(path)) for path in Path(folder).rglob("*.xplane.pb")]
        planes = [plane for file in files for plane in file.planes]
        names = {op.name for op in ops}
        # With a GPU, the host's events only launch the kernels.
        on_devices = list(_spans((x for x in planes if x.name.startswith("/device:")), names))
        spans = on_devices or list(_spans(planes, names))
    return shared_out(spans, {op.name for op in ops if traffic.bodies_run_by(op)})


def shared_out(spans: Iterable[Span], enclosing: set[str]) -> dict[str, float]:
    """Gives each moment in equal parts to what runs in it, so that the parts add up to time on the clock.

    A loop or a call gets only the moments in which nothing else runs.
    """
    edges = sorted(edge for start, end, name in spans if end > start for edge in ((start, 1, name), (end, -1, name)))
    seconds: dict[str, float] = defaultdict(float)
    running, last = Counter[str](), 0.0
    for now, step, name in edges:
        sharing = {x: count for x, count in running.items() if x not in enclosing} or running
        for other, count in sharing.items():
            seconds[other] += (now - last) * count / sum(sharing.values())
        running[name] += step
        running, last = +running, now
    return seconds


def _record(run: Callable[[], object], folder: str) -> None:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    try:
        jax.profiler.start_trace(folder, profiler_options=options)
    except RuntimeError as error:
        if "already" in str(error).lower():
            raise HlotoolError("JAX's profiler is already running, and only one can. Stop that trace first.") from None
        raise HlotoolError(f"JAX's profiler did not start: {first_line(error)}") from None
    try:
        run()
    finally:
        jax.profiler.stop_trace()


def _spans(planes: Iterable[Any], names: set[str]) -> Iterator[Span]:
    of_kernel = {re.sub(r"\W", "_", name): name for name in names}
    begun: dict[str, list[Span]] = defaultdict(list)
    ended: dict[str, list[float]] = defaultdict(list)
    for event in (event for plane in planes for line in plane.lines for event in line.events):
        if event.name.startswith(_END):
            ended[event.name.removeprefix(_END)].append(event.start_ns / 1e9)
        elif name := dict(event.stats).get("hlo_op"):
            name = name if name in names else of_kernel.get(event.name, name)  # a CUDA graph names only itself
            begun[name].append(Span(event.start_ns / 1e9, (event.start_ns + event.duration_ns) / 1e9, name))
    for name, spans in begun.items():
        # On a CPU, an op that is spread over threads outlasts its event, and another one marks its end.
        if len(ends := sorted(ended[name])) == len(spans):
            spans = [span._replace(end=max(span.end, end)) for span, end in zip(sorted(spans), ends, strict=True)]
        yield from spans
