"""Finds the source of an HLO instruction, in the old metadata or in the tables of stack frames."""

import re
from collections.abc import Iterator

from hlotool.ir.query import source_of
from hlotool.xla.hlo.parser import Instruction


class Sources:
    def __init__(self, text: str) -> None:
        tables = text[: text.find("\n\n", text.find("\nStackFrames\n") + 1) + 1]
        names = tables.partition("\nFunctionNames\n")[0]
        files = {number: _unescaped(name) for number, name in re.findall(r'(?m)^(\d+) "(.*)"$', names)}
        places = re.findall(r"(?m)^(\d+) \{file_name_id=(\d+) .*?\bline=(\d+)", tables)
        lines = {number: f"{files.get(file, '?')}:{line}" for number, file, line in places}
        frames = re.findall(r"(?m)^(\d+) \{file_location_id=(\d+) parent_frame_id=(\d+)", tables)
        no_parent = int(frames[0][2]) if frames else 0  # some versions print each parent one too high
        self._frames = {
            int(number): (lines.get(place, ""), int(parent) - no_parent) for number, place, parent in frames
        }

    def of(self, op: Instruction) -> str:
        if frame := op.find(r"stack_frame_id=(\d+)"):
            return source_of(list(self._stack(int(frame))))
        file, line = op.find(r'source_file="((?:[^"\\]|\\.)*)"'), op.find(r"source_line=(\d+)")
        return f"{_unescaped(file)}:{line}" if file and line else ""

    def _stack(self, number: int) -> Iterator[str]:
        while number in self._frames:
            line, parent = self._frames[number]
            if line:
                yield line
            number = parent if parent < number else -1  # a damaged file may hold a cycle


def _unescaped(text: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8) & 0xFF]) if match[1] else match[2]

    return re.sub(rb"\\(?:([0-7]{3})|(.))", byte, text.encode()).decode(errors="replace")
