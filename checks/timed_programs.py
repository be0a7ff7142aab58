"""Times random programs on large arrays, with the race and without: `python -m checks.timed_programs 200`."""

import argparse
import json
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hlotool
from checks.generator.case import Case
from hlotool.bench.measuring.isolation import ChildFailed, in_fresh_process
from hlotool.xla.devices import targets

_ELEMENTS = 1 << 19  # on all devices together
_BATCH, _TIMEOUT = 20, 240  # seeds in one process, and its seconds
_ROUNDS, _TIMED_SECONDS = 31, 1.0
_HARM = 0.95


@dataclass
class Timed:
    seed: int
    counted: float  # the speed-up over jax.jit without the race
    raced: float
    alarm: str  # a warning that the results differ


def timed(seed: int) -> Timed | None:
    """None if the counts leave it as it is, or `jax.jit` cannot run it."""
    case = Case(seed, elements=_ELEMENTS)
    jax.config.update("jax_enable_x64", case.needs_x64)
    args, plain = case.placed(case.values), jax.jit(case.function)

    def built(races: bool) -> Any:
        os.environ["HLOTOOL_DEVICE_CHECK"] = str(int(races))
        jax.block_until_ready((function := hlotool.jit(case.function, cache=False))(*args))
        return function

    try:
        jax.block_until_ready(plain(*args))
    except jax.errors.JaxRuntimeError:
        return None
    with warnings.catch_warnings(record=True, action="always") as caught:
        raced = built(races=True)
    alarm = next((str(x.message) for x in caught if x.category is hlotool.FallbackWarning), "")
    report = json.loads(raced.report(*args).to_json())
    is_overruled = alarm or any("timed" in lost["text"] for lost in report["lost"])
    if not is_overruled and report["status"] != "rewritten":
        return None
    speedups = _speedups(plain, [built(races=False), raced] if is_overruled else [raced], args)
    return Timed(seed, speedups[0], speedups[-1], alarm)


def _speedups(plain: Callable[..., Any], others: list[Callable[..., Any]], args: list[Any]) -> list[float]:
    rounds, end, functions = list[np.ndarray](), time.monotonic() + _TIMED_SECONDS, [plain, *others]
    while len(rounds) < 5 or (len(rounds) < _ROUNDS and time.monotonic() < end):
        rounds.append(seconds := np.zeros(len(functions)))
        for index in np.roll(range(len(functions)), len(rounds)):
            start = time.perf_counter()
            jax.block_until_ready(functions[index](*args))
            seconds[index] = time.perf_counter() - start
    return np.median([each[0] / each[1:] for each in rounds], 0).tolist()


def _record(seeds: range, record: Path) -> None:
    targets.request_cpu_devices(8)
    for seed in seeds:
        if found := timed(seed):
            with record.open("a") as file:
                print(json.dumps(asdict(found)), file=file)


def summary(results: list[Timed]) -> str:
    lines = [f"{len(results)} programs that the counts rewrite, {sum(bool(x.alarm) for x in results)} alarms"]
    for name in ("counted", "raced"):
        ratios = np.array([getattr(result, name) for result in results])
        worst, mean = results[ratios.argmin()].seed, np.exp(np.log(ratios).mean())
        slower = f"{(ratios < _HARM).sum()} under {_HARM}×"
        lines.append(f"{name:8} mean {mean:.2f}×, worst {ratios.min():.2f}× (seed {worst}), {slower}")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser("python -m checks.timed_programs", description=__doc__)
    parser.add_argument("programs", type=int, help="how many that the counts rewrite")
    wanted, results = parser.parse_args().programs, list[Timed]()
    for first in count(0, _BATCH):
        with tempfile.TemporaryDirectory() as folder:
            (record := Path(folder, "results")).touch()
            with suppress(ChildFailed):  # XLA can abort. `checks.random_programs` tells whose fault that is
                seeds = range(first, first + _BATCH)
                in_fresh_process(_record, seeds, record, environment={"JAX_PLATFORMS": "cpu"}, timeout=_TIMEOUT)
            for line in record.read_text().splitlines():
                results.append(Timed(**json.loads(line)))
                print(line, flush=True)
        if len(results) >= wanted:
            break
    print(summary(results[:wanted]))
    return int(any(result.alarm for result in results))


if __name__ == "__main__":
    from checks.timed_programs import main as importable_main  # a child process finds functions by their module

    sys.exit(importable_main())
