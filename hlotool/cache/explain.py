"""Says why a build missed, by comparing its keys with the nearest earlier ones."""

from hlotool.cache.entry import Header
from hlotool.cache.key import short_id
from hlotool.cache.store import Store
from hlotool.errors import HlotoolError

_DIGEST_LENGTH = 64
_SAME_BUILD_SECONDS = 5


def explanation(store: Store, wanted: str | None) -> str:
    headers = sorted(filter(None, map(store.header, store.files())), key=lambda header: -header.created)
    if not headers:
        return f"The cache in {store.folder} is empty."
    if wanted and (by_id := [header for header in headers if header.key.digest.startswith(wanted)]) and len(wanted) > 3:
        return _compared(by_id[0], headers)
    named = [header for header in headers if wanted in (None, header.label, header.label.removeprefix("jit_"))]
    if not named:
        raise HlotoolError(f"no entry has the id or name {wanted!r}. See: hlotool cache list")
    last, latest = named[0], dict[str, Header]()
    for header in named:
        if header.label == last.label and header.created > last.created - _SAME_BUILD_SECONDS:
            latest.setdefault(header.key.kind, header)
    return "\n".join(_compared(header, headers) for header in latest.values())


def _compared(header: Header, headers: list[Header]) -> str:
    title = f"{header.key.kind} {short_id(header.key.digest)} of {header.label!r}"
    earlier = [
        other
        for other in headers
        if (other.key.kind, other.label) == (header.key.kind, header.label) and other.created < header.created
    ]
    if not earlier:
        return f"{title} is the first of its kind and name."
    nearest = min(earlier, key=lambda other: len(header.key.differences(other.key)))
    lines = [
        f"  {name if name.isprintable() else repr(name)}: "
        f"{_shown(nearest.key.parts.get(name))} -> {_shown(header.key.parts.get(name))}"
        for name in header.key.differences(nearest.key)
    ]
    return "\n".join([f"{title} differs from {short_id(nearest.key.digest)} in:", *lines])


def _shown(part: str | None) -> str:
    if part is None:
        return "(absent)"
    return f"#{part[:8]}" if len(part) == _DIGEST_LENGTH and part.isalnum() else repr(part)
