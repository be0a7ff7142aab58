import pytest
from jaxlib.mlir import ir

from hlotool.ir.query import source_line


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["/env/site-packages/lib.py", "/home/zoë/solver.py", "/home/main.py"], "/home/zoë/solver.py:2"),
        (["/env/site-packages/inner.py", "/env/site-packages/outer.py"], "/env/site-packages/inner.py:1"),
    ],
)
def test_the_users_own_line_is_preferred(files, expected):
    with ir.Context():
        innermost, *callers = (ir.Location.file(file, line, 0) for line, file in enumerate(files, 1))
        assert source_line(ir.Location.callsite(innermost, callers)) == expected
