"""A key is a list of named parts, so that a miss can be explained."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

_LONGEST_SHOWN = 120
_ID_LENGTH = 12


def digest_of(content: bytes | memoryview | str) -> str:
    return hashlib.sha256(content.encode(errors="surrogatepass") if isinstance(content, str) else content).hexdigest()


def short_id(digest: str) -> str:
    """Names an entry for people."""
    return digest[:_ID_LENGTH]


@dataclass(frozen=True)
class Key:
    kind: str
    parts: Mapping[str, str]

    def __post_init__(self) -> None:
        short = {name: text if len(text) <= _LONGEST_SHOWN else digest_of(text) for name, text in self.parts.items()}
        object.__setattr__(self, "parts", short)

    @property
    def digest(self) -> str:
        return digest_of(json.dumps([self.kind, sorted(self.parts.items())]))

    def differences(self, other: "Key") -> list[str]:
        return [name for name in {**self.parts, **other.parts} if self.parts.get(name) != other.parts.get(name)]
