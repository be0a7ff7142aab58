"""What single instructions of a GPU program are charged."""

import pytest

from hlotool.report.counting import CountedHlo

KIB = 1 << 10


def program(*lines, before=""):
    body = "\n".join(["%x = f32[16,16]{1,0} parameter(0)", *lines])
    return CountedHlo.of_text(f"HloModule m\n{before}ENTRY %e {{\n{body}\n}}\n", "gpu")


def test_an_inverse_real_fft_copies_its_input_and_takes_a_work_area():
    traffic = program(
        "%z = c64[16,8]{1,0} parameter(1)", "%y = f32[16,14]{1,0} fft(%z), fft_type=IRFFT, fft_length={14}"
    ).traffic
    assert traffic.memory == 2 * KIB + (KIB + 896) + 2 * 896
    assert traffic.fft_scratch == 2 * KIB


def test_the_workspace_of_cublas_is_not_traffic():
    call = '%y = (f32[16,16]{1,0}, s8[33554432]{0}) custom-call(%x, %x), custom_call_target="__cublas$gemm"'
    assert program(call).traffic.memory == 3 * KIB


def test_an_asynchronous_slice_reads_only_its_window():
    start = "%s = ((f32[16,16]{1,0}), f32[2,16]{1,0}, u32[]) slice-start(%x), slice={[0:2], [0:16]}"
    assert program(start, "%y = f32[2,16]{1,0} slice-done(%s)").traffic.memory == 2 * 128


@pytest.mark.parametrize(
    ("op", "sent"),
    [("f32[16,16]{1,0} all-to-all", 768), ("f32[64,16]{1,0} all-gather", 3 * KIB), ("f32[16,16]{1,0} all-reduce", KIB)],
)
def test_a_devices_own_share_is_not_sent(op, sent):
    assert program(f"%y = {op}(%x), replica_groups={{{{0,1,2,3}}}}").counts.wire_bytes == sent


@pytest.mark.parametrize("known", [', backend_config={"known_trip_count":{"n":"3"}}', ""])
def test_a_loop_of_unknown_length_is_marked(known):
    body = "%b {\n%p = f32[16,16]{1,0} parameter(0)\n%n = f32[16,16]{1,0} negate(%p)\n}\n"
    counts = program(f"%y = f32[16,16]{{1,0}} while(%x), condition=%b, body=%b{known}", before=body).counts
    assert (counts.kernels, counts.guesses_trips) == ((3, False) if known else (1, True))
