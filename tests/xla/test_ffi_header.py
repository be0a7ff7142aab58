"""The guard on XLA's FFI header refuses any change that the handler would misread."""

import re
from pathlib import Path

import jax
import pytest

from hlotool.xla.custom_calls import ffi_header
from hlotool.xla.internals.private import Moved

HEADER = "xla/ffi/api/c_api.h"
TEXT = Path(jax.ffi.include_dir(), HEADER).read_text()


@pytest.fixture
def edit(monkeypatch, tmp_path):
    def edit(pattern, replacement):
        assert re.search(pattern, TEXT)
        (tmp_path / HEADER).parent.mkdir(parents=True)
        (tmp_path / HEADER).write_text(re.sub(pattern, replacement, TEXT))
        monkeypatch.setattr(jax.ffi, "include_dir", lambda: str(tmp_path))

    return edit


@pytest.mark.parametrize(
    ("pattern", "replacement", "named"),
    [
        (r"XLA_FFI_Args args;", r"int flags; \g<0>", "CallFrame"),
        (r"void\*\* args;", r"\g<0> int flags;", "Args"),
        (r"void\*\* rets;", r"\g<0> int flags;", "Rets"),
        (r"void\*\* attrs;", r"\g<0> int flags;", "Attrs"),
        (r"struct XLA_FFI_Scalar \{", r"\g<0> size_t struct_size;", "Scalar"),
        (r"struct XLA_FFI_(Extension_Base|InternalExtension)\* next;", r"\g<0> int flags;", "InternalExtension"),
        (r"int major_version;", "int64_t major_version;", "Api_Version"),
        (r"_XLA_FFI_API_STRUCT_FIELD\(XLA_FFI_Stream_Get\);", "", "Api"),
        (r"XLA_FFI_Extension_Metadata = 1", r"\g<0>2", "Extension_Metadata"),
        (r"#define XLA_FFI_API_MAJOR 0", "#define XLA_FFI_API_MAJOR 1", "version 1"),
    ],
)
def test_a_change_is_noticed(edit, pattern, replacement, named):
    edit(pattern, replacement)
    with pytest.raises(Moved, match=rf"{named}\b"):
        ffi_header.claimed_minor()


def test_a_field_after_all_that_the_handler_reads_is_harmless(edit):
    minor = ffi_header.claimed_minor()
    edit(r"int64_t\* dims;", r"\g<0> int flags;")
    assert ffi_header.claimed_minor() == minor


def test_the_handler_claims_no_version_that_it_was_not_written_against(edit):
    edit(r"(#define XLA_FFI_API_MINOR) \d+", r"\1 99")
    assert ffi_header.claimed_minor() == 6
