import pytest
from jaxlib.mlir import ir

from hlotool.ir.query import source_line


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["/env/site-packages/lib.py", "/home/zoë/solver.py", "/home/main.py"], "/home/zoë/solver.py:2 → lib.py:1"),
        (["/home/field.py", "/env/site-packages/ode.py", "/home/main.py"], "/home/field.py:1"),
        (["/env/site-packages/jax/a.py", "/env/site-packages/jax_cfd/b.py", "/c.py"], "/c.py:3 → jax_cfd/b.py:2"),
        (["/src/jax/_src/a.py", "/home/main.py"], "/home/main.py:2"),
        (["/env/site-packages/jax/a.py", "/env/site-packages/b.py"], "/env/site-packages/b.py:2"),
        (["/env/site-packages/jax/a.py"], "/env/site-packages/jax/a.py:1"),
        (["/env/site-packages/inner.py", "/env/site-packages/outer.py"], "/env/site-packages/inner.py:1"),
    ],
)
def test_a_source_is_the_users_line_and_the_librarys(files, expected):
    with ir.Context():
        innermost, *callers = (ir.Location.file(file, line, 0) for line, file in enumerate(files, 1))
        assert source_line(ir.Location.callsite(innermost, callers) if callers else innermost) == expected
