"""Seeded damage to text, for the tests of parsers. HLOTOOL_FUZZ sets the number of seeds."""

import os
import random
import re

SEEDS = range(int(os.environ.get("HLOTOOL_FUZZ", 150)))

_TOKEN = re.compile(r"\d+|[A-Za-z_][\w\-]*|\s+|.", re.DOTALL)
_NUMBERS = ["0", "1", "-1", "7", "65", "4000000000", str(2**63), "9" * 30, "9" * 400, "9" * 5000, "1e999", "nan", ""]
_MARKS = [*"()[]{}<>=,.:#%\"'\\/*?- \n\t\0\x1bé٣", "<=", "\\u0000", "\\ud800", "true", "{}", "[]", '""']


def mutated(text: str, seed: int) -> str:
    """One to three edits. Most keep the brackets paired, so that they get past the first check."""
    generator = random.Random(seed)
    for _ in range(generator.choice([1, 1, 2, 3])):
        by_line = generator.random() < 0.2
        parts = (text.splitlines(keepends=True) if by_line else _TOKEN.findall(text)) or [""]
        at, other = generator.randrange(len(parts)), generator.choice(parts)
        kind = generator.random()
        if kind < 0.5 and not by_line:
            is_number = kind < 0.25
            alike = [i for i, part in enumerate(parts) if (part.isdigit() if is_number else part[:1].isalpha())] or [0]
            parts[generator.choice(alike)] = generator.choice(_NUMBERS) if is_number else parts[generator.choice(alike)]
        else:
            end = at + generator.choice([1, 1, 2, 5])
            options = [[], [other], parts[at:end] * 2, parts[at:end] * 70, [generator.choice(_MARKS)]]
            parts[at:end] = generator.choice(options)
        text = "".join(parts)
    return text
