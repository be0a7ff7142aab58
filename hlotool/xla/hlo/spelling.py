"""One spelling for what HLO text can spell in several ways."""

import re
from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from hlotool.xla.hlo import replica_groups

_IOTA = r"\[[\d,]+\](?:T\([\d,]+\))?"
_GROUPS = re.compile(
    rf"replica_groups=(?:\{{(?:\{{[\d, ]*\}},? ?)*\}}|\[[\d,]+\]<={_IOTA}"
    rf"|mesh\[[^\]]*\](?:, device_ids=\((?:{_IOTA}|[\d,]+)\))? \{{[^}}]*\}})"
)
_TILE_DEVICES = re.compile(r"(devices=\[[\d,]+\])(?:<=\[([\d,]+)\](?:T\(([\d,]+)\))?|(\d[\d,]*))")


def listed(rows: Iterable[Sequence[int]]) -> str:
    return "{" + ",".join("{" + ",".join(map(str, row)) + "}" for row in rows) + "}"


def with_listed_groups(text: str) -> str:
    """The order within a group has meaning. The order of the groups has none."""

    def respell(match: re.Match[str]) -> str:
        rows = replica_groups.read(match[0])
        return match[0] if rows is None else f"replica_groups={listed(sorted(rows))}"

    return _GROUPS.sub(respell, text)


def with_plain_shardings(text: str) -> str:
    """Devices in their natural order are an iota, and in any other order a list."""

    def respell(match: re.Match[str]) -> str:
        dims, order, ids = ([int(n) for n in re.findall(r"\d+", part or "")] for part in match.groups()[1:])
        if dims and prod(dims) <= replica_groups.MOST_DEVICES and sorted(order) in ([], list(range(len(dims)))):
            ids = np.arange(prod(dims)).reshape(dims).transpose(order or range(len(dims))).ravel().tolist()
        if not ids:
            return match[0]
        return match[1] + (f"<=[{len(ids)}]" if ids == list(range(len(ids))) else ",".join(map(str, ids)))

    return _TILE_DEVICES.sub(respell, text)
