"""Runs many random programs, and counts what fired: `python -m checks.random_programs 0:20000`."""

import argparse
import json
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from checks import forcing
from checks.forcing import Result
from hlotool.bench.measuring.isolation import ChildFailed, in_fresh_process
from hlotool.errors import first_line
from hlotool.rewrite.passes import purposes
from hlotool.xla.devices import targets

_BATCH = 100  # programs in one process, which keeps all the code that it compiles
_TIMEOUT = 300  # seconds for a batch


def summary(results: Sequence[Result]) -> str:
    def table(title: str, counts: Iterable[tuple[str, int]]) -> list[str]:
        return [title, *(f"{count:8} {name}" for name, count in counts)]

    compared = [result for result in results if result.verdict in (forcing.MATCHES, forcing.NOISE, forcing.WRONG)]
    fired = Counter(dict.fromkeys(purposes(), 0))
    fired.update(rewrite for result in compared for rewrite in result.rewrites)
    tactics = Counter(name for result in compared for name in {re.sub(r"-\d+$", "-N", t) for t in result.tactics})
    lines = [
        *table(f"{len(results)} programs", Counter(result.verdict for result in results).most_common()),
        *table(f"Of the {len(compared)} compared, those in which a rewrite fired", fired.most_common()),
        *table("Those in which a site took a tactic", sorted(tactics.items())),
    ]
    return "\n".join(lines)


def batches(seeds: Sequence[int]) -> list[Sequence[int]]:
    return [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]


def run(seeds: Sequence[int]) -> list[Result]:
    """In other processes, since XLA can abort."""
    results: list[Result] = []
    while remaining := seeds[len(results) :]:
        with tempfile.TemporaryDirectory() as folder:
            record = Path(folder, "results")
            try:
                in_fresh_process(_record, remaining, record, environment={"JAX_PLATFORMS": "cpu"}, timeout=_TIMEOUT)
            except ChildFailed:
                if not record.exists():
                    raise
            results += {result.seed: result for result in _read(record)}.values()
    return results


def _record(seeds: Sequence[int], record: Path) -> None:
    """Before each stage, it writes the result that stands if the process gets no further."""
    targets.request_cpu_devices(8)
    for seed in seeds:
        try:
            _append(record, Result(seed, forcing.XLA_FAILS))
            with forcing.trial_of(seed) as trial:
                if trial.has_reference:
                    _append(record, Result(seed, forcing.FAILED, "the process crashed or hung"))
                    _append(record, trial.judge(*trial.rewritten()))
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


def main() -> int:
    parser = argparse.ArgumentParser("python -m checks.random_programs", description=__doc__)
    parser.add_argument("seeds", type=seed_range, help="one seed, or FIRST:LIMIT[:STEP]")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (default: %(default)s)")
    parser.add_argument("--record", type=Path, help="keeps each result. Seeds that it has are not run again")
    asked = parser.parse_args()
    results = {result.seed: result for result in _read(asked.record)} if asked.record else {}
    seeds = [seed for seed in asked.seeds if seed not in results]
    with ThreadPoolExecutor(asked.jobs) as pool:
        for batch in pool.map(run, batches(seeds)):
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
