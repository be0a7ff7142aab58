import pytest

from hlotool.ir.groups import Groups
from hlotool.xla.hlo import protobuf, replica_groups

SPELLINGS = {
    "{{0,3},{1,4},{2,5}}": ((0, 3), (1, 4), (2, 5)),
    "{}": (),
    "[2,3]<=[6]": ((0, 1, 2), (3, 4, 5)),
    "[2,3]<=[3,2]T(1,0)": ((0, 2, 4), (1, 3, 5)),
    "[2,6]<=[2,3,2]T(2,0,1)": ((0, 2, 4, 6, 8, 10), (1, 3, 5, 7, 9, 11)),
    "mesh['z'=3,'y'=2] {'z'}": ((0, 2, 4), (1, 3, 5)),
    "mesh['z'=3,'y'=2] {'y','z'}": ((0, 2, 4, 1, 3, 5),),
    "mesh['z'=3,'y'=2], device_ids=(4,0,5,2,1,3) {'y'}": ((4, 0), (5, 2), (1, 3)),
    "mesh['z'=3,'y'=2], device_ids=([2,3]T(1,0)) {'z'}": ((0, 1, 2), (3, 4, 5)),
    "mesh['x'=12] {'x':(2)3}": ((0, 2, 4), (1, 3, 5), (6, 8, 10), (7, 9, 11)),
    "mesh['x'=6] {'x':(3)2,'x':(1)3}": ((0, 2, 4, 1, 3, 5),),
}
UNKNOWN = ["mesh['z'=3] {'y'}", "mesh[maximal] {}", "[2,3]<=[6]S(1)", "ring(6)", "mesh['z'=3], device_ids=(?) {'z'}"]


@pytest.mark.parametrize("text", SPELLINGS)
def test_groups_are_read(text):
    assert replica_groups.read(f", channel_id=1, replica_groups={text}, dimensions={{0}}") == SPELLINGS[text]


@pytest.mark.parametrize("text", UNKNOWN)
def test_unknown_spelling_is_not_guessed(text):
    assert replica_groups.read(f", replica_groups={text}, dimensions={{0}}") is None


def test_groups_multiply_only_if_they_form_a_grid():
    columns, rows = Groups(((0, 2, 4), (1, 3, 5)), True), Groups(((0, 1), (2, 3), (4, 5)), True)
    assert columns.times(rows).rows == ((0, 1, 2, 3, 4, 5),)
    assert rows.times(columns).rows == ((0, 2, 4, 1, 3, 5),)
    assert columns.times(Groups(((0, 1), (3, 2), (4, 5)), True)) is None
    assert columns.times(Groups(rows.rows, across_partitions=False)) is None
    assert columns.times(columns) is None


def test_protobuf_fields_survive_splitting_and_joining():
    message = b"\x08\xac\x02" + b"\x12\x02hi" + b"\x1d1234" + b"\x8a\x03\x00" + b"\x2112345678"
    assert [field.number for field in protobuf.split(message)] == [1, 2, 3, 49, 4]
    assert protobuf.first(message, 2) == b"hi"
    assert protobuf.join(protobuf.split(message)) == message
