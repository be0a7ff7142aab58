"""Python runs this as it starts, because `hlotool run` has put its folder on PYTHONPATH.

Processes that the script starts inherit that. They may be hosts of the same job, which must all rewrite alike.
"""

import importlib
import importlib.util
import json
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _run_the_shadowed_one() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)


def _enable() -> None:
    request = json.loads(os.environ.get("_HLOTOOL_RUN", "{}"))
    if request.get("prefix") != sys.prefix:
        return  # another Python, which may have no hlotool
    sys.path.append(os.path.normpath(os.path.join(_FOLDER, "../../..")))  # in case it is not installed
    try:
        from hlotool.api import enabling
    finally:
        sys.path.pop()
    is_child = os.name == "posix" and os.getpid() != request["process"]
    enabling.enable_for_run(request["settings"], request["report"], is_child)


try:
    _run_the_shadowed_one()
finally:
    _enable()
