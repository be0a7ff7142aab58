"""Runs many random programs, and counts what fired: `python -m checks.random_programs 0:20000`."""

import argparse
import json
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

from checks import forcing
from checks.forcing import Result
from hlotool.bench.measuring.isolation import ChildFailed, in_fresh_process
from hlotool.errors import first_line
from hlotool.rewrite.passes import purposes
from hlotool.xla.devices import targets

CRASHED = "the process crashed or hung"
_BATCH = 100  # programs in one process, which keeps all the code that it compiles
_TIMEOUT = 300  # seconds for a batch

Stages = Callable[[int], Iterator[Result]]
"""Checks a seed. Before each stage, it gives the result that stands if the process gets no further."""


def summary(results: Sequence[Result]) -> str:
    def table(title: str, counts: Iterable[tuple[str, int]]) -> list[str]:
        return [title, *(f"{count:8} {name}" for name, count in counts)]

    compared = [result for result in results if result.verdict in (forcing.MATCHES, forcing.NOISE, forcing.WRONG)]
    fired = Counter(dict.fromkeys(purposes(), 0))
    fired.update(rewrite for result in compared for rewrite in result.rewrites)
    tactics = Counter(name for result in compared for name in {re.sub(r"-\d+$", "-N", t) for t in result.tactics})
    lines = [
        *table(f"{len(results)} programs", Counter(result.verdict for result in results).most_common()),
        *table(
            f"Of the {len(compared)} compared, those in which a rewrite fired", [x for x in fired.most_common() if x[1]]
        ),
        f"None fired of: {', '.join(name for name, count in fired.items() if not count)}",
        *table("Those in which a site took a tactic", sorted(tactics.items())),
    ]
    return "\n".join(lines)


def batches(seeds: Sequence[int]) -> list[Sequence[int]]:
    return [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]


def forced(seed: int) -> Iterator[Result]:
    yield Result(seed, forcing.XLA_FAILS)
    with forcing.trial_of(seed) as trial:
        if trial.has_reference:
            yield Result(seed, forcing.FAILED, CRASHED)
            yield trial.judge(*trial.rewritten())


def run(seeds: Sequence[int], stages: Stages = forced) -> list[Result]:
    """In other processes, since XLA can abort."""
    results: list[Result] = []
    while remaining := seeds[len(results) :]:
        with tempfile.TemporaryDirectory() as folder:
            record = Path(folder, "results")
            try:
                in_fresh_process(
                    _record, stages, remaining, record, environment={"JAX_PLATFORMS": "cpu"}, timeout=_TIMEOUT
                )
            except ChildFailed:
                if not record.exists():
                    raise
            results += {result.seed: result for result in _read(record)}.values()
    return results


def _record(stages: Stages, seeds: Sequence[int], record: Path) -> None:
    targets.request_cpu_devices(8)
    for seed in seeds:
        try:
            for result in stages(seed):
                _append(record, result)
        except Exception as error:
            _append(record, Result(seed, forcing.FAILED, f"{type(error).__name__}: {first_line(error)}"))


def _append(record: Path, result: Result) -> None:
    with record.open("a") as file:
        print(json.dumps(asdict(result)), file=file)


def _read(record: Path) -> list[Result]:
    return [Result(**json.loads(line)) for line in record.read_text().splitlines()] if record.exists() else []


def seed_range(text: str) -> range:
    first, *others = map(int, text.split(":"))
    return range(first, *(others or [first + 1]))


def main(stages: Stages = forced) -> int:
    parser = argparse.ArgumentParser(f"python -m {stages.__module__}")
    parser.add_argument("seeds", type=seed_range, help="one seed, or FIRST:LIMIT[:STEP]")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (default: %(default)s)")
    parser.add_argument("--record", type=Path, help="keeps each result. Seeds that it has are not run again")
    asked = parser.parse_args()
    results = {result.seed: result for result in _read(asked.record)} if asked.record else {}
    seeds = [seed for seed in asked.seeds if seed not in results]
    with ThreadPoolExecutor(asked.jobs) as pool:
        for batch in pool.map(partial(run, stages=stages), batches(seeds)):
            for result in batch:
                results[result.seed] = result
                if asked.record:
                    _append(asked.record, result)
                if result.detail:
                    print(f"seed {result.seed}: {result.verdict}: {result.detail}", flush=True)
    print(summary([results[seed] for seed in asked.seeds]))
    return int(any(results[seed].is_fault for seed in asked.seeds))


if __name__ == "__main__":
    from checks.random_programs import main as importable_main  # a child process finds functions by their module

    sys.exit(importable_main())
