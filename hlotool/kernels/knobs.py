"""A schedule as users read and write it, such as `tile=8x64 bits=256`. A knob that is left out keeps its default."""

import re
from collections.abc import Sequence

from hlotool.errors import TacticError
from hlotool.layout import Shape


class Knobs:
    """Each reader raises a `TacticError` that names the limit."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self._text = text
        self._values = {name: value for name, _, value in (word.partition("=") for word in text.split())}
        if unknown := [name for name in self._values if name not in names]:
            self.fail(f"{unknown[0]} is no knob of this kernel. Choose from: {', '.join(names)}")

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def number(self, name: str, default: int, allowed: Sequence[int]) -> int:
        value = self._values.get(name, "")
        if name in self and not (re.fullmatch("[0-9]{1,9}", value) and int(value) in allowed):
            self.fail(f"{name} must be {_described(allowed)}")
        return int(value or default)

    def switch(self, name: str, default: bool) -> bool:
        if self._values.get(name, "on") not in ("on", "off"):
            self.fail(f"{name} must be on or off")
        return self._values[name] == "on" if name in self else default

    def shape(self, name: str, default: Shape, largest: Shape) -> Shape:
        if name not in self:
            return default
        sizes = self._values[name].split("x")
        fitting = (
            re.fullmatch("[0-9]{1,12}", x) and 0 < int(x) <= most for x, most in zip(sizes, largest, strict=False)
        )
        if len(sizes) != len(largest) or not all(fitting):
            self.fail(f"{name} must lie from {written(tile=(1,) * len(largest))[5:]} to {written(tile=largest)[5:]}")
        return tuple(map(int, sizes))

    def fail(self, limit: str) -> None:
        raise TacticError(f'the schedule "{self._text}" cannot be built: {limit}')


def written(**knobs: int | bool | Shape) -> str:
    def text(value: int | bool | Shape) -> str:
        return (
            ("off", "on")[value]
            if isinstance(value, bool)
            else str(value)
            if isinstance(value, int)
            else "x".join(map(str, value))
        )

    return " ".join(f"{name}={text(value)}" for name, value in knobs.items())


def _described(allowed: Sequence[int]) -> str:
    if not isinstance(allowed, range):
        return f"one of {', '.join(map(str, allowed))}"
    return f"a multiple of {allowed.step} " * (allowed.step > 1) + f"from {allowed[0]} to {allowed[-1]}"
