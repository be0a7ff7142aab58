import hashlib
import os
import signal
import subprocess
import sys
import time
import warnings

import pytest
from hypothesis import given, strategies as st
from mutation import SEEDS, mutated
from typer.testing import CliRunner

from hlotool.cache import store as stores
from hlotool.cache.explain import explanation
from hlotool.cache.key import Key
from hlotool.cache.store import Store, parse_size
from hlotool.cli import app
from hlotool.errors import CacheWarning, HlotoolError

KEY = Key("plan", {"program": "a", "device order": "0 1"})
OTHER = Key("plan", {"program": "a", "device order": "1 0"})

# An entry as format 1 writes it. Every later release must open it.
FORMAT_1 = (
    b"hlotool cache entry 1\n"
    b"e7a244c68d2967f12ecc37343fd053e9992b6f23c0edf615bb8cc9c445baa5d8\n"
    b'{"kind": "plan", "parts": {"program": "a", "device order": "0 1"}, "label": "f", "created": 1.0, "needs": ""}\n'
    b"payload"
)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache", 1 << 20)


def path_of(store, key):
    return store.folder / f"{key.digest}.hlotool"


def cache_command(store, *args):
    return CliRunner().invoke(app, ["cache", *args, "--cache-dir", str(store.folder)])


def test_format_1_opens(store):
    store.folder.mkdir()
    (store.folder / "46351176fe4253fe32b336e51beadacc2040c85d51ebd667013bd80ebb20dc6d.hlotool").write_bytes(FORMAT_1)
    assert store.get(KEY) == b"payload"


def test_entries_are_private_unless_the_cache_is_shared(store, tmp_path):
    store.put(KEY, "f", b"payload")
    assert (store.folder.stat().st_mode | path_of(store, KEY).stat().st_mode) & 0o077 == 0
    shared, umask = Store(tmp_path / "shared", 1 << 20, shared=True), os.umask(0o022)
    try:
        shared.put(KEY, "f", b"payload")
    finally:
        os.umask(umask)
    assert path_of(shared, KEY).stat().st_mode & 0o044 == 0o044


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: content[:-1], "truncated or altered"),
        (lambda content: content[:10], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: content[:-1] + b"!", "truncated or altered"),
        (lambda content: content.replace(b'"f"', b'"g"'), "truncated or altered"),
        (lambda content: b"PK\3\4 some archive\n", "not written by hlotool"),
        (lambda content: content.replace(b"entry 1", b"entry 2"), "newer hlotool"),
    ],
)
def test_a_damaged_entry_is_a_miss_with_one_warning(store, damage, reason):
    store.put(KEY, "f", b"payload")
    path_of(store, KEY).write_bytes(damage(path_of(store, KEY).read_bytes()))
    with pytest.warns(CacheWarning, match=reason) as caught:
        assert (store.get(KEY), store.get(KEY)) == (None, None)
    assert len(caught) == 1


@given(st.integers(0, 300), st.integers(0, 20), st.binary(max_size=20))
def test_no_edit_of_an_entry_is_served(tmp_path_factory, start, length, inserted):
    store = Store(tmp_path_factory.getbasetemp() / "edited", 1 << 20)
    store.put(KEY, "f", b"payload")
    content = path_of(store, KEY).read_bytes()
    edited = content[:start] + inserted + content[start + length :]
    path_of(store, KEY).write_bytes(edited)
    with warnings.catch_warnings(action="ignore"):
        assert store.get(KEY) == (b"payload" if edited == content else None)


def test_any_header_with_a_right_checksum_is_served_or_refused(store):
    store.put(OTHER, "f", b"payload")
    magic, _, header, _ = FORMAT_1.splitlines(keepends=True)
    served = set()
    for seed in SEEDS:
        rest = mutated(header.decode().strip(), seed).encode() + b"\npayload"
        path_of(store, KEY).write_bytes(magic + hashlib.sha256(rest).hexdigest().encode() + b"\n" + rest)
        assert explanation(store, None).replace("\n", "").isprintable(), seed
        with warnings.catch_warnings(action="ignore"):
            served.add((payload := store.get(KEY)) and payload[-7:])
    assert served == {b"payload", None}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkfifo, "is not a file"),
        (lambda path: (path.write_bytes(FORMAT_1), os.truncate(path, 2 << 20)), "larger than the whole cache"),
    ],
    ids=["pipe", "oversized"],
)
def test_an_entry_that_would_stall_the_reader_is_a_miss(store, make, reason):
    store.folder.mkdir()
    make(path_of(store, KEY))
    with pytest.warns(CacheWarning, match=reason):
        assert store.get(KEY) is None
    assert not path_of(store, KEY).exists()


def test_an_entry_under_another_name_is_not_served(store):
    store.put(KEY, "f", b"payload")
    path_of(store, KEY).rename(path_of(store, OTHER))
    with pytest.warns(CacheWarning, match="another key"):
        assert store.get(OTHER) is None


def test_another_users_entry_is_served_only_when_shared(store, monkeypatch):
    store.put(KEY, "f", b"payload")
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    assert Store(store.folder, store.cap, shared=True).get(KEY) == b"payload"
    with pytest.warns(CacheWarning, match="another user"):
        assert store.get(KEY) is None


def test_an_orphan_is_a_miss(store):
    store.put(KEY, "f", b"pointer", needs=OTHER.digest)
    with pytest.warns(CacheWarning, match="lost its executable"):
        assert store.get(KEY) is None


def test_a_full_disk_warns_once_and_leaves_nothing(store, monkeypatch):
    def fail(file, header, payload):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(stores.entry, "write", fail)
    with pytest.warns(CacheWarning, match="No space") as caught:
        assert not store.put(KEY, "f", b"payload") and not store.put(OTHER, "f", b"payload")
    assert len(caught) == 1 and not list(store.folder.iterdir())


def test_the_cap_evicts_the_least_recently_used_with_its_dependants(tmp_path):
    store = Store(tmp_path, 25_000)
    first, second, third, pointer = (Key("executable", {"n": str(n)}) for n in range(4))
    for age, key in ((30, first), (20, second)):
        store.put(key, "f", bytes(10_000))
        os.utime(path_of(store, key), (0, time.time() - age))
    store.put(pointer, "f", b"", needs=second.digest)
    assert store.get(first)
    store.put(third, "f", bytes(10_000))
    assert {file.digest for file in store.files()} == {first.digest, third.digest}


def test_sizes():
    assert [parse_size(text) for text in ("0", "2k", "1.5 GiB", "3MB")] == [0, 2048, 3 << 29, 3 << 20]
    with pytest.raises(HlotoolError, match="not a size"):
        parse_size("lots")


WRITER = """
import sys
from pathlib import Path
from hlotool.cache.key import Key
from hlotool.cache.store import Store
store = Store(Path(sys.argv[1]), 5 << 20)
print(flush=True)
while True:
    for n in range(4):
        store.put(Key("executable", {"n": str(n)}), "f", bytes([n]) * (1 << 20))
"""


def test_writers_that_race_and_are_killed_never_leave_a_bad_entry(store):
    command = [sys.executable, "-c", WRITER, str(store.folder)]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(8)]
    served = 0
    try:
        for writer in writers:
            writer.stdout.readline()
        with warnings.catch_warnings(action="error"):
            for writer in writers:
                while not store.files():
                    time.sleep(0.01)
                for n in [0, 1, 2, 3] * 3:
                    payload = store.get(Key("executable", {"n": str(n)}))
                    assert payload in (None, bytes([n]) * (1 << 20))
                    served += payload is not None
                writer.send_signal(signal.SIGKILL)
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert served and not store.damaged()
    store.clear()
    assert not list(store.folder.iterdir())


def test_explain_names_the_part_that_differs(store):
    store.put(KEY, "jit_f", b"")
    store.put(OTHER, "jit_f", b"")
    for args in ([], ["f"], [OTHER.digest[:12]]):
        output = cache_command(store, "explain", *args).output
        assert "device order: '0 1' -> '1 0'" in output and "program:" not in output
    assert "no entry has" in str(cache_command(store, "explain", "nothing").exception)


def test_verify_prune_and_clear_touch_only_own_entries(store):
    store.put(KEY, "f", b"payload")
    store.put(OTHER, "g", b"payload")
    (store.folder / "notes.hlotool").write_text("mine")
    assert cache_command(store, "verify").exit_code == 0
    path_of(store, KEY).write_bytes(b"junk")
    assert "damaged" in cache_command(store, "list").output
    assert "1 of 2" in str(cache_command(store, "verify").exception)
    assert "Removed 1 entry" in cache_command(store, "prune").output
    assert store.get(OTHER) == b"payload"
    cache_command(store, "clear")
    assert [path.name for path in store.folder.iterdir()] == ["notes.hlotool"]
