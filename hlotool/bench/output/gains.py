"""The timed gains over jax.jit that bench JSON holds, by suite."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hlotool.bench.measuring.timing import Ratio
from hlotool.bench.results import BASELINE, DEFAULT, SCHEMA_VERSION
from hlotool.bench.workloads import catalog
from hlotool.errors import HlotoolError

_REMEDY = "Save one with `hlotool bench --format json`."


@dataclass(frozen=True)
class Gain:
    suite: str
    name: str
    speedup: float
    is_tie: bool
    machine: str


def in_files(paths: Sequence[Path]) -> list[Gain]:
    """Of two figures for one program, the later file's counts."""
    return list({(gain.suite, gain.name): gain for path in paths for gain in _in_file(path)}.values())


def in_document(document: dict[str, Any]) -> list[Gain]:
    return [*_of_workloads(document), *_of_transforms(document)]


def _in_file(path: Path) -> list[Gain]:
    try:
        document = json.loads(path.read_bytes())
        if (version := document["schema_version"]) != SCHEMA_VERSION:
            raise HlotoolError(f"{path} has schema {version!r}, and this hlotool reads {SCHEMA_VERSION}. Upgrade it.")
        found = in_document(document)
    except OSError as error:
        raise HlotoolError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        raise HlotoolError(f"{path} is not the JSON of a benchmark. {_REMEDY}") from None
    if not found:
        raise HlotoolError(f"{path} holds no timed workload or transform, so it has no gain to draw.")
    return found


def _of_workloads(document: dict[str, Any]) -> Iterator[Gain]:
    suites = {workload.name: group for group, workloads in catalog.GROUPS.items() for workload in workloads}
    for result in document["workloads"]:
        if timed := result["contenders"].get(DEFAULT, {}).get("timed"):
            name, devices = str(result["workload"]), result["devices"]
            kind = "virtual devices" if document["machine"]["target"] == "cpu" else "devices"
            where = f", 1 of {devices} devices" if result["one_share"] else f", {devices} {kind}" if devices > 1 else ""
            ratio = Ratio(*(timed["speedup"][key] for key in ("low", "median", "high")))
            is_tie = ratio.is_tie and ratio.low < ratio.high
            yield Gain(suites.get(name, "others"), name + where, _checked(ratio.median), is_tie, _machine(document))


def _of_transforms(document: dict[str, Any]) -> Iterator[Gain]:
    for row in document["overheads"].get("transforms", ()):
        suite = ", ".join(filter(None, ["transforms on one core", row.get("group")]))
        speedup = row["timed"][BASELINE]["median"] / row["timed"][DEFAULT]["median"]
        yield Gain(suite, str(row["name"]), _checked(speedup), False, _machine(document))


def _checked(speedup: float) -> float:
    if not 0 < speedup < math.inf:
        raise ValueError(speedup)
    return speedup


def _machine(document: dict[str, Any]) -> str:
    machine = document["machine"]
    where = f"{machine['processor']}, {machine['cores']} cores" if machine["target"] == "cpu" else machine["device"]
    return f"{where}; hlotool {machine['versions']['hlotool']}, jax {machine['versions']['jax']}"
