"""Carries changes of plain data over to the TOML text that it was read from, keeping comments and sequence."""

from collections.abc import Collection, Mapping
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

Fields = Mapping[str, Any]


def edited(text: str, old: Fields, new: Fields, one_line: Collection[str]) -> str:
    """Keys may be added or changed. New tables named in `one_line` are written inline."""

    def item(value: Any, inline: bool) -> Any:
        if not isinstance(value, dict):
            return value
        only_tables = all(isinstance(inner, dict) for inner in value.values())
        table = tomlkit.inline_table() if inline else tomlkit.table(is_super_table=bool(value) and only_tables)
        table.update({key: item(inner, inline or key in one_line) for key, inner in value.items()})
        return table

    def carry(table: Any, old: Fields, new: Fields) -> None:
        for key, value in new.items():
            if key in old and isinstance(value, dict):
                if value != old[key]:
                    carry(table[key], old[key], value)
            elif key not in old or [value] != [old[key]]:  # in a list, a NaN equals itself
                table[key] = item(value, isinstance(table, InlineTable))

    document = tomlkit.parse(text)
    carry(document, old, new)
    return tomlkit.dumps(document)
