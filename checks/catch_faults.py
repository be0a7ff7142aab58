"""Finds the first random program that gives a wrong value under each planted fault: `python -m checks.catch_faults`."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence

from checks import forcing, random_programs
from checks.planted_faults import FAULTS, Fault, planted
from hlotool.xla.devices import targets


def first_catches(faults: Sequence[Fault], seeds: Iterable[int]) -> Iterator[tuple[Fault, forcing.Result]]:
    uncaught = list(faults)
    for seed in seeds:
        with forcing.trial_of(seed) as trial:
            sound = str(trial.rewritten()[0])
            for fault in list(uncaught):
                if result := _wrong_value(trial, fault, sound):
                    uncaught.remove(fault)
                    yield fault, result
        if not uncaught:
            return


def _matching(seeds: Sequence[int]) -> Iterator[int]:
    """Those that are rewritten and right without a fault. Other processes try them, since XLA can abort."""
    for batch in random_programs.batches(seeds):
        yield from (result.seed for result in random_programs.run(batch) if result.verdict == forcing.MATCHES)


def _wrong_value(trial: forcing.Trial, fault: Fault, sound: str) -> forcing.Result | None:
    with planted(fault):
        try:
            module, log = trial.rewritten()
        except Exception:
            return None  # the fault shows without any program being run, which proves less
    result = trial.judge(module, log) if module and str(module) != sound else None
    return result if result and result.verdict == forcing.WRONG else None


def main() -> int:
    parser = argparse.ArgumentParser("python -m checks.catch_faults", description=__doc__)
    parser.add_argument("seeds", type=random_programs.seed_range, nargs="?", default=range(2000), help="FIRST:LIMIT")
    seeds, uncaught = parser.parse_args().seeds, list(FAULTS)
    targets.request_cpu_devices(8)
    for fault, result in first_catches(FAULTS, _matching(seeds)):
        uncaught.remove(fault)
        print(f"{fault}: caught by seed {result.seed}: {result.detail}", flush=True)
    for fault in uncaught:
        print(f"{fault}: NOT CAUGHT")
    return int(bool(uncaught))


if __name__ == "__main__":
    sys.exit(main())
