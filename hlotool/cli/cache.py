"""`hlotool cache`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from hlotool.cache.explain import explanation
from hlotool.cache.key import short_id
from hlotool.cache.store import Store, parse_size, total_of
from hlotool.cli.common import CacheDirOption
from hlotool.errors import HlotoolError
from hlotool.units import format_bytes

app = typer.Typer(help="Inspect and trim the cache.", no_args_is_help=True, rich_markup_mode=None)
_DAY = 86400


def _store(folder: Path | None) -> Store:
    store = Store.at(folder)
    if store.folder.exists() and not store.folder.is_dir():
        raise HlotoolError(f"{store.folder} is not a folder")
    return store


@app.command("list")
def list_entries(cache_dir: CacheDirOption = None) -> None:
    """Show the entries, most recently used first."""
    store = _store(cache_dir)
    files = store.files()
    for file in files:
        header = store.header(file)
        kind, label = (header.key.kind, header.label) if header else ("damaged", "")
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(file.used))
        print(f"{short_id(file.digest)}  {kind:10}  {format_bytes(file.size):>10}  {used}  {label!r}")
    print(f"{total_of(files)} of {format_bytes(store.cap)} in {store.folder}")


@app.command(epilog="Example: hlotool cache explain")
def explain(
    entry: Annotated[str | None, typer.Argument(help="An id or a program's name. Default: the last build.")] = None,
    cache_dir: CacheDirOption = None,
) -> None:
    """Name the parts of the key that made a build miss."""
    print(explanation(_store(cache_dir), entry))


@app.command()
def verify(cache_dir: CacheDirOption = None) -> None:
    """Check every entry. Fails if one is damaged; `prune` removes those."""
    store = _store(cache_dir)
    damaged = store.damaged()
    for file, reason in damaged:
        print(f"{short_id(file.digest)} {reason}")
    if damaged:
        raise HlotoolError(f"{len(damaged)} of {len(store.files())} entries are unusable. Run: hlotool cache prune")
    print(f"{total_of(store.files())}, all sound")


@app.command(epilog="Example: hlotool cache prune --size 500M --days 30")
def prune(
    size: Annotated[str | None, typer.Option(help="Keep at most this much. Default: HLOTOOL_CACHE_SIZE.")] = None,
    days: Annotated[float | None, typer.Option(min=0, help="Keep only what was used in this many days.")] = None,
    cache_dir: CacheDirOption = None,
) -> None:
    """Remove damaged entries, then the least recently used."""
    store = _store(cache_dir)
    cap = store.cap if size is None else parse_size(size)
    removed = [file for file, _ in store.damaged() if store.remove(file.path)]
    removed += store.prune(cap, 0 if days is None else time.time() - days * _DAY)
    print(f"Removed {total_of(removed)}. Kept {total_of(store.files())}.")


@app.command()
def clear(cache_dir: CacheDirOption = None) -> None:
    """Remove hlotool's entries, and nothing else in the folder."""
    store = _store(cache_dir)
    print(f"Removed {total_of(store.clear())}.")
    if left := store.files():
        raise HlotoolError(f"cannot remove {total_of(left)} from {store.folder}")
