"""The command line."""

import argparse
import sys
from pathlib import Path

from checks.modules import worker
from checks.modules.verdict import Status, summary


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m checks.modules",
        description="Runs each module through plain XLA and after hlotool. Exits with 1 if hlotool is wrong or fails.",
    )
    parser.add_argument("folder", type=Path, help="searched with its subfolders")
    parser.add_argument("--pattern", default="*.mlir*", help="which files to take (default: %(default)s)")
    parser.add_argument("--devices", type=int, default=16, help="CPU devices to start (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the inputs, for modules with no expected value")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one step (default: %(default)s)")
    asked = parser.parse_args(arguments)
    paths = sorted(path for path in asked.folder.rglob(asked.pattern) if path.is_file())
    if not paths:
        parser.error(f"no file in {asked.folder} matches {asked.pattern}")

    verdicts = []
    for path, verdict in zip(paths, worker.verdicts(paths, asked.devices, asked.seed, asked.timeout), strict=True):
        verdicts.append(verdict)
        for remark in verdict.remarks:
            print(f"{path.relative_to(asked.folder)}: {remark}", flush=True)
    print(summary(verdicts))
    return int(any(verdict.status in (Status.WRONG, Status.FAILED) for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
