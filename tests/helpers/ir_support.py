"""Graphs from StableHLO text, for tests that compile nothing."""

from contextlib import contextmanager

from support import parsed

from hlotool.ir.lift import lift

ROUND_TRIP = """
func.func @main(%x: C) -> C {
  %0 = stablehlo.fft %x, type = FFT, length = [10] : (C) -> C
  %1 = stablehlo.fft %0, type = IFFT, length = [10] : (C) -> C
  %2 = stablehlo.sine %1 : C
  return %2 : C
}
""".replace("C", "tensor<6x10xcomplex<f32>>")


@contextmanager
def lifted(text):
    module = parsed(text)
    with module.context:
        yield lift(module)
