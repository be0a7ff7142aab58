"""Damaged HLO gives a report or a clear error."""

import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from mutation import SEEDS, mutated

from hlotool.errors import HlotoolError
from hlotool.report import comparing
from hlotool.xla.hlo import importing, parser, protobuf, replica_groups

SAMPLES = [Path(__file__).parents[1] / "samples" / name for name in ("control_flow.hlo", "old_gpu.hlo")]
FLOW = SAMPLES[0].read_text()
LONG = 300_000  # the square of which no test outlasts
PLAIN = "HloModule m\nENTRY e {\n  ROOT x = f32[4] parameter(0), sharding={devices=[4]<=[4]}\n}\n"


def edited(old, new, text=FLOW):
    assert old in text
    return text.replace(old, new, 1)


def chain(depth, op):
    """Each computation calls the one before. `op` makes %y from %x, and has a place for the callee."""
    text = "HloModule m, is_scheduled=true\n%c0 () -> f32[] {\n  %x = f32[] parameter(0)\n}\n"
    for level in range(1, depth + 1):
        text += "ENTRY " * (level == depth) + f"%c{level} () -> f32[] {{\n  %x = f32[] parameter(0)\n"
        text += f"  %y = f32[] {op.replace('CALLEE', f'%c{level - 1}')}\n}}\n"
    return text


def loop(trips):
    return f'while(%x), body=CALLEE, backend_config={{"known_trip_count":{{"n":"{trips}"}}}}'


@pytest.fixture
def compared(tmp_path):
    def compare(text, sample=SAMPLES[0]):
        (tmp_path / "damaged.hlo").write_text(text)
        report = comparing.of_files(sample, tmp_path / "damaged.hlo", None, None)
        return report.to_json()

    return compare


REFUSED = {
    "counted groups": (edited("[2,3]<=[3,2]T", "[2,3000000000]<=[3000000000,2]T"), r"hlo:32: a list of devices"),
    "mesh": (edited("mesh['x'=6], device_ids=([2,3]T(1,0))", "mesh['x'=6000000000]"), "a list of devices"),
    "mesh ids": (edited("device_ids=([2,3]", "device_ids=([200000,300000]"), "a list of devices"),
    "many axes": (edited("<=[2,3]T(1,0)}", f"<=[{'1,' * 70}6]}}"), "a list of devices"),
    "before XLA expands it": (PLAIN.replace("[4]<=[4]", "[4000000000]<=[4000000000]"), "a list of devices"),
    "long number": (edited("parameter(1)", f"parameter({'9' * 5000})"), "hlo:18: a number is too long"),
    "long number in a name": (edited('"step"', f'"step stack_frame_id={"9" * 5000}"'), "a number is too long"),
    "huge array": (edited("%y = f32[600,1024]", f"%y = f32[{'4000000000,' * 40}1]"), "%y has an impossible shape"),
    "odd size": (edited("%y = f32[600,1024]", "%y = f32[6=00]"), "%y has an impossible shape"),
    "long type": (edited("%y = f32", "%y = " + "f" * LONG), "%y has an impossible shape"),
    "slice of a token": (edited("slice(%y)", "slice(%order)"), "%part is incomplete"),
    "fusion of nothing": (edited("calls=%update", "to_apply=%update"), "%updated is incomplete"),
    "deep element": (edited("%carry#1", "%carry" + "#0" * 2000), "line 31 is no instruction"),
    "cycle": (edited("to_apply=%sum", "to_apply=%main_spmd"), "is recursive"),
    "deep calls": (chain(2000, "call(%x), to_apply=CALLEE"), "calls nest deeper"),
    "doubling calls": (chain(60, "conditional(%x), branch_computations={CALLEE, CALLEE}"), "calls repeat over"),
    "endless loops": (chain(40, loop(10**18)), "more trips than can be counted"),
    "many modules": ("HloModule m\n" * LONG, "several modules"),
}
READ = {
    "unbounded size": edited("%y = f32[600,1024]", "%y = f32[?,1024]"),
    "a name like an attribute": edited('"step"', '"step, body=mine"'),
    "empty part of an axis": edited("'x':(2)3", "'x':(0)0"),
    "deep config": edited('{"n":"5"}', '{"n":' * 990 + "5" + "}" * 990),
    "unclosed string": edited("index=1\n", "index=1, é=" + '"\\' * LONG + "x\n"),
    "unclosed lists": edited("index=1\n", "index=1" + ", calls={)" * LONG + "\n"),
    "calls at the limit": chain(99, "call(%x), to_apply=CALLEE"),
    "long loops": chain(2, loop(2**63 - 1)),
}


@pytest.mark.parametrize("case", REFUSED)
def test_the_cause_is_named(compared, case):
    text, cause = REFUSED[case]
    with pytest.raises(HlotoolError, match=cause):
        compared(text)


@pytest.mark.parametrize("case", READ)
def test_odd_text_is_compared(compared, case):
    assert re.search(r'"status": "(same|changed)"', compared(READ[case]))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_any_edit_gives_a_report_or_a_clear_error(compared, sample):
    outcomes = set()
    for seed in SEEDS:
        if importing.is_compiled(text := mutated(sample.read_text(), seed)):  # other text goes to XLA's parser
            try:
                compared(text, sample)
                outcomes.add("compared")
            except HlotoolError as error:
                assert "damaged.hlo" in str(error), seed
                outcomes.add("refused")
    assert outcomes == {"compared", "refused"}


def test_callees_are_not_sought_in_strings():
    text = edited("condition=%goes_on", 'note="a, body=%turn", condition=%goes_on')
    assert parser.parse(text).computations["main_spmd"]["loop"].callees() == ["goes_on", "step"]


@pytest.mark.parametrize(
    "text", ["[1,4000000000]<=[4000000000]", "mesh['x'=4000000000] {'x'}", "mesh['x'=6] {'x':(0)0}", "[4,2]<=[6]"]
)
def test_impossible_groups_are_unknown(text):
    assert replica_groups.read(f", replica_groups={text}") is None


@given(st.binary(max_size=12))
def test_any_bytes_are_fields_or_a_value_error(message):
    with contextlib.suppress(ValueError):
        assert sum(len(field.payload) + 1 for field in protobuf.split(message)) <= len(message)


@pytest.mark.parametrize("message", [b"\x0a\x05abc", b"\x0b", b"\x08", b"\x0d12", b"\x0a" + b"\xff" * LONG], ids=len)
def test_a_malformed_message_is_refused(message):
    with pytest.raises(ValueError, match="truncated"):
        list(protobuf.split(message))
