"""Checks the FFI header that ships with jaxlib against what kernels/cpu/handler.ll takes it to say."""

import re
from pathlib import Path

import jax

from hlotool.xla.internals.private import Moved

_NEWEST_MINOR = 6  # of the versions that the handler was written against

# A field is its type and name, with `*` for any pointer. A struct that may grow at its end ends with `...`.
_START = "size_t struct_size; * extension_start;"
_STRUCTS = {
    "CallFrame": f"{_START} * api; * ctx; ExecutionStage stage; Args args; Rets rets; Attrs attrs; * future; ...",
    "Args": f"{_START} int64_t size; * types; * args;",
    "Rets": f"{_START} int64_t size; * types; * rets;",
    "Attrs": f"{_START} int64_t size; * types; * names; * attrs;",
    "Buffer": f"{_START} DataType dtype; * data; ...",
    "Scalar": "DataType dtype; * value;",
    "InternalExtension": "size_t struct_size; InternalExtension_Type type; * next;",
    "Metadata_Extension": "InternalExtension extension_base; * metadata; ...",
    "Metadata": "size_t struct_size; Api_Version api_version; Handler_Traits traits; ...",
    "Api_Version": f"{_START} int major_version; int minor_version;",
    "Api": f"{_START} Api_Version api_version; * internal_api; Error_Create; ?; Error_Destroy; {'?; ' * 8}"
    "ThreadPool_Schedule; ThreadPool_NumThreads; Future_Create; Future_SetAvailable; ...",
    "Error_Create_Args": f"{_START} * message; Error_Code errc;",
    "Error_Destroy_Args": f"{_START} * error;",
    "ThreadPool_Schedule_Args": f"{_START} * ctx; * task; * data;",
    "ThreadPool_NumThreads_Args": f"{_START} * ctx; * num_threads;",
    "Future_Create_Args": f"{_START} * future;",
    "Future_SetAvailable_Args": f"{_START} * future;",
}
_CONSTANTS = {"Extension_Metadata": 1, "Error_Code_RESOURCE_EXHAUSTED": 8}
_RENAMED = {"Extension_Base": "InternalExtension", "Extension_Type": "InternalExtension_Type"}  # in version 0.4


def claimed_minor() -> int:
    """The version that the handler says it speaks. Raises if the header differs in anything that the handler uses."""
    text = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    header = re.sub(r"//[^\n]*|/\*.*?\*/|_XLA_FFI_API_STRUCT_FIELD|XLA_FFI_", "", text, flags=re.DOTALL)
    header = re.sub(rf"\b({'|'.join(_RENAMED)})\b", lambda old: _RENAMED[old[0]], header)
    for name, fields in _STRUCTS.items():
        pattern = re.escape(fields).replace(r"\?", r"\w+").replace(r"\ \.\.\.", ".*")
        if not re.fullmatch(pattern, _fields_of(name, header)):
            raise Moved(f"XLA_FFI_{name} has other fields")
    for name, value in _CONSTANTS.items():
        if not re.search(rf"\b{name} = {value}\b", header):
            raise Moved(f"XLA_FFI_{name} has another value")
    if not re.search(r"typedef uint32_t Handler_Traits;", header):
        raise Moved("XLA_FFI_Handler_Traits has another type")
    version = dict(re.findall(r"#define API_(MAJOR|MINOR) (\d+)", header))
    if version["MAJOR"] != "0":
        raise Moved(f"XLA's FFI has version {version['MAJOR']}")
    return min(int(version["MINOR"]), _NEWEST_MINOR)


def _fields_of(name: str, header: str) -> str:
    body = re.search(rf"struct {name} \{{(.*?)\}}", header, re.DOTALL)
    fields = (" ".join(field.split()).strip("()") for field in (body[1] if body else "").split(";")[:-1])
    return " ".join(re.sub(r".*\*\s*", "* ", field) + ";" for field in fields)
