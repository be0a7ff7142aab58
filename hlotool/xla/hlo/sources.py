"""Finds the user's line for an HLO instruction, in the old metadata or in the tables of stack frames."""

import re

from hlotool.xla.hlo.parser import Instruction

_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]")


class Sources:
    def __init__(self, text: str) -> None:
        tables = text[: text.find("\n\n", text.find("\nStackFrames\n") + 1) + 1]
        names = tables.partition("\nFunctionNames\n")[0]
        files = {number: _unescaped(name) for number, name in re.findall(r'(?m)^(\d+) "(.*)"$', names)}
        places = re.findall(r"(?m)^(\d+) \{file_name_id=(\d+) .*?\bline=(\d+)", tables)
        lines = {number: f"{files.get(file, '?')}:{line}" for number, file, line in places}
        frames = re.findall(r"(?m)^(\d+) \{file_location_id=(\d+) parent_frame_id=(\d+)", tables)
        no_parent = int(frames[0][2]) if frames else 0  # some versions print each parent one too high
        self._of_frame: dict[int, str] = {}
        for number, place, parent in frames:
            own, outer = lines.get(place, ""), self._of_frame.get(int(parent) - no_parent, "")
            is_better = outer and _LIBRARY.search(own) and not _LIBRARY.search(outer)
            self._of_frame[int(number)] = outer if is_better else own

    def of(self, op: Instruction) -> str:
        if frame := op.find(r"stack_frame_id=(\d+)"):
            return self._of_frame.get(int(frame), "")
        file, line = op.find(r'source_file="((?:[^"\\]|\\.)*)"'), op.find(r"source_line=(\d+)")
        return f"{_unescaped(file)}:{line}" if file and line else ""


def _unescaped(text: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8) & 0xFF]) if match[1] else match[2]

    return re.sub(rb"\\(?:([0-7]{3})|(.))", byte, text.encode()).decode(errors="replace")
