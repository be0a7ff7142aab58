"""Reads the device lists in HLO text, and gives each one spelling: replica groups, and the devices of a sharding."""

import re
from collections.abc import Iterable
from math import prod

import numpy as np

Rows = tuple[tuple[int, ...], ...]

_MOST_DEVICES = 1 << 20
_IOTA = r"\[(?P<dims>[\d,]+)\](?:T\((?P<order>[\d,]+)\))?"
_LISTED = re.compile(r"replica_groups=\{((?:\{[\d, ]*\},? ?)*)\}")
_COUNTED = re.compile(rf"replica_groups=\[(?P<rows>\d+),\d+\]<={_IOTA}(?![\w(])")
_MESH = re.compile(
    rf"replica_groups=mesh\[(?P<mesh>[^\]]*)\](?:, device_ids=\((?:{_IOTA}|(?P<ids>[\d,]+))\))? \{{(?P<along>[^}}]*)\}}"
)
_TILE_DEVICES = re.compile(rf"(devices=\[[\d,]+\])(?:<={_IOTA}|(?P<ids>\d[\d,]*))")
_MESH_AXIS = re.compile(r"'([^']*)'=(\d+)")
_AXIS_REFERENCE = re.compile(r"'([^']*)'(?::\((\d+)\)(\d+))?")


def read(attributes: str) -> Rows | None:
    """The groups among an instruction's attributes. None if they are spelled in a way that is not known."""
    try:
        if explicit := _LISTED.search(attributes):
            return tuple(tuple(_integers(row)) for row in re.findall(r"\{([^}]*)\}", explicit[1]))
        if counted := _COUNTED.search(attributes):
            return _rows(_iota(counted).reshape(int(counted["rows"]), -1))
        return _along_mesh_axes(mesh) if (mesh := _MESH.search(attributes)) else None
    except (ValueError, ArithmeticError):  # sizes that do not agree, or that no machine has
        return None


def listed(rows: Rows) -> str:
    """Sorted, because only the order within a group has meaning."""
    return "replica_groups={" + ",".join("{" + ",".join(map(str, row)) + "}" for row in sorted(rows)) + "}"


def with_listed_groups(text: str) -> str:
    for spelling in (_LISTED, _COUNTED, _MESH):
        text = spelling.sub(lambda match: match[0] if (rows := read(match[0])) is None else listed(rows), text)
    return text


def with_plain_shardings(text: str) -> str:
    """Devices in their natural order are an iota, and in any other order a list."""

    def respell(match: re.Match[str]) -> str:
        try:
            ids = _iota(match).tolist() if match["dims"] else _integers(match["ids"])
        except (ValueError, ArithmeticError):
            return match[0]
        return match[1] + (f"<=[{len(ids)}]" if ids == list(range(len(ids))) else ",".join(map(str, ids)))

    return _TILE_DEVICES.sub(respell, text)


def _along_mesh_axes(match: re.Match[str]) -> Rows | None:
    sizes = {name: int(size) for name, size in _MESH_AXIS.findall(match["mesh"])}
    references = _AXIS_REFERENCE.findall(match["along"])
    if _MESH_AXIS.sub("", match["mesh"]).strip(", ") or _AXIS_REFERENCE.sub("", match["along"]).strip(", "):
        return None
    if any(name not in sizes for name, _, _ in references):
        return None
    ids = _iota(match) if match["dims"] else np.array(_integers(match["ids"] or "") or _count(sizes.values()))

    # A reference may name part of an axis: `size` values, below `above` more major ones.
    along = [(name, int(above or 1), int(size or sizes[name])) for name, above, size in references]
    parts: list[tuple[str, int, int]] = []
    for name, length in sizes.items():
        done = 1
        for part in sorted(part for part in along if part[0] == name):
            parts += [(name, -done, part[1] // done), part]
            done = part[1] * part[2]
        parts.append((name, -done, length // done))
    order = [axis for axis, part in enumerate(parts) if part not in along] + [parts.index(part) for part in along]
    grid = ids.reshape([size for _, _, size in parts]).transpose(order)
    return _rows(grid.reshape(-1, prod(size for _, _, size in along)))


def _iota(match: re.Match[str]) -> np.ndarray:
    dims = _integers(match["dims"])
    return np.array(_count(dims)).reshape(dims).transpose(_integers(match["order"] or "") or range(len(dims))).ravel()


def _count(sizes: Iterable[int]) -> range:
    if not 0 < (devices := prod(sizes)) <= _MOST_DEVICES:
        raise ValueError
    return range(devices)


def _integers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _rows(table: np.ndarray) -> Rows:
    return tuple(map(tuple, table.tolist()))
