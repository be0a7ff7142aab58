"""Transcendental functions and conversions, in small functions that are written directly for each back end."""

import ctypes
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from llvmlite import ir

from checks.gpu import simulator
from checks.gpu.memory import KernelFault
from hlotool.errors import HlotoolError
from hlotool.kernels import compiling
from hlotool.kernels.code import BYTE, I32, POINTER, TYPES
from hlotool.kernels.cpu import functions, libmvec, machine
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.gpu import assembler, libdevice, ptx
from hlotool.kernels.gpu.threads import ThreadCode

NAMES, FLOATS = list(libmvec.ARITIES), ["f32", "f64"]
DTYPES = {name: jnp.dtype(bool if name == "i1" else re.sub("i", "int", name).replace("f", "float")) for name in TYPES}
COUNT, THREADS, MOST_ULP = 4096, 128, 4
PLAIN_X86 = machine.Machine("x86_64-unknown-linux-gnu", "x86-64", "", 16)
needs_libdevice = pytest.mark.skipif(not libdevice.functions(), reason="needs libdevice")
needs_ptxas = pytest.mark.skipif(not assembler.ptxas("sm_90"), reason="needs ptxas")


def machines():
    """This one, one without libmvec, and older ones whose code this one can run."""
    host = machine.host()
    found = {"host": host, "libm": replace(host, vector_functions=())}
    for name in ("sse2", "avx", "avx2"):
        if f"+{name}" in host.features.split(","):
            found[name] = replace(host, processor="x86-64", features=f"+{name}")
    return found


def cpu_object(target, lanes, compute, sources, results, count):
    """`compute` takes the code and the operands, and gives each result."""
    code = VectorCode(ir.Module(), "run_tiles", [POINTER] * (len(sources) + len(results)), lanes)
    code.fill(sizes := ir.GlobalVariable(code.module, ir.ArrayType(BYTE, 1), "sizes"), b"\0")
    sizes.linkage = ""
    with code.loop(count // lanes) as step:
        elements = [*sources, *results]
        places = [x + step * (lanes * DTYPES[e].itemsize) for x, e in zip(code.parameters, elements, strict=True)]
        operands = [
            code.op("trunc", code.load(place, code.type_of("i8")), code.type_of(e))
            if e == "i1"
            else code.load(place, code.type_of(e))
            for place, e in zip(places, sources, strict=False)
        ]
        for value, place, e in zip(compute(code, *operands), places[len(sources) :], results, strict=True):
            code.store(code.op("zext", value, code.type_of("i8")) if e == "i1" else value, place)
    code.builder.ret_void()
    return machine._compiled(str(code.module), target)


def on_cpu(target, lanes, compute, sources, results, operands):
    outputs = [np.zeros(len(operands[0]), DTYPES[element]) for element in results]
    own = cpu_object(target, lanes, compute, sources, results, len(operands[0]))
    library = machine.linked(2 * (len(own).to_bytes(4) + own))  # the second stands for the handler, which is skipped
    arrays = [*operands, *outputs]
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(library["run_tiles"])(*(x.ctypes.data for x in arrays))
    return outputs


def gpu_text(compute, sources, results, count=COUNT):
    """The results lie in one buffer, eight bytes an element apart."""
    code = ThreadCode("function", len(sources) + 1, THREADS)
    index, (*buffers, output) = code.block * THREADS + code.thread, code.parameters
    operands = [code.read(x + index * DTYPES[e].itemsize, e)[0] for x, e in zip(buffers, sources, strict=True)]
    for number, (value, element) in enumerate(zip(compute(code, *operands), results, strict=True)):
        code.write([value], output + (index * DTYPES[element].itemsize + 8 * count * number), element)
    code.builder.ret_void()
    with compiling.lock:
        return ptx.machine().emit_assembly(libdevice.linked(ptx.machine(), str(code.module)))


def on_gpu(compute, sources, results, operands):
    count = len(operands[0])
    output = np.zeros((len(results), 8 * count), np.uint8)
    simulator.run(
        ptx.Launch(gpu_text(compute, sources, results, count), count // THREADS, THREADS, 0), [*operands, output]
    )
    return [row.view(DTYPES[element])[:count] for row, element in zip(output, results, strict=True)]


def calling(name, element):
    """The function, its operands' elements and its result's."""
    return lambda code, *xs: [code.library(name, element, *xs)], [element] * libmvec.ARITIES[name], [element]


@cache
def arguments(name, element, count=COUNT):
    rng, limits = np.random.default_rng(0), np.finfo(DTYPES[element])
    special = [0, 0.5, 1, 2, 3, 2.5, 1 - limits.epsneg, 1 + limits.eps, 2 / limits.eps - 1, np.inf, np.nan]
    special += [limits.tiny, limits.max, limits.smallest_subnormal]
    special = np.array([*special, *np.negative(special)], limits.dtype)

    def numbers():
        size = count // 8
        anything = rng.integers(0, 256, size * limits.bits // 8, np.uint8).view(limits.dtype)
        edges = np.log([limits.tiny, limits.max]).repeat(32) * (1 + np.tile(np.arange(-16, 16), 2) * limits.eps)
        scaled = [rng.standard_normal(size) * scale for scale in (1e-3, 1, 10, 300, 1e5)]
        near_one = 1 + rng.standard_normal(size) * 10 ** rng.uniform(-15, 0, size)
        return [edges, anything, *scaled, near_one, rng.integers(-200, 200, size)]

    with np.errstate(all="ignore"):
        if libmvec.ARITIES[name] == 1:
            return [np.concatenate([special, *numbers()], dtype=limits.dtype)[:count]]
        x, y = (rng.permutation(np.concatenate(numbers(), dtype=limits.dtype)) for _ in range(2))
        if name == "pow":  # results from underflow to overflow
            x[::2] = abs(x[::2])
            y[::2] = rng.uniform(-1.6, 1.6, len(y[::2])) * limits.maxexp / np.log2(x[::2])
        pairs = np.meshgrid(special, special)
        return [np.concatenate([first.ravel(), rest])[:count] for first, rest in zip(pairs, (x, y), strict=True)]


def errors(name, operands, found, may_flush):
    """In units of the last place. Infinite where a zero's sign, an infinity or a NaN is wrong."""
    limits, function = np.finfo(found.dtype), getattr(np, name)
    with np.errstate(all="ignore"):
        exact = function(*(x.astype(np.longdouble) for x in operands))
        rounded = exact.astype(found.dtype)
        unit = np.spacing(np.minimum(abs(rounded), np.nextafter(limits.max, 0)))
        error = np.where(np.isfinite(rounded) & (exact != 0), abs(found - exact) / unit, np.inf)
    error[(found == rounded) & ~np.isfinite(error) | may_flush & (found == 0) & (abs(exact) < limits.tiny)] = 0
    error[np.isnan(found) | (np.signbit(found) != np.signbit(rounded))] = np.inf
    error[np.isnan(found) & np.isnan(rounded)] = 0
    return error


def assert_accurate(name, operands, found, may_flush):
    error = errors(name, operands, found, may_flush)
    worst = error.argmax()
    assert error[worst] <= MOST_ULP, f"{name}{[x[worst] for x in operands]} gave {found[worst]}"


@pytest.mark.parametrize("element", FLOATS)
@pytest.mark.parametrize("name", NAMES)
def test_functions_on_the_cpu(name, element):
    operands, targets = arguments(name, element), machines()
    cases = [*((targets["host"], lanes) for lanes in (2, 4, 8)), *((target, 16) for target in targets.values())]
    for target, lanes in cases:
        assert_accurate(name, operands, *on_cpu(target, lanes, *calling(name, element), operands), may_flush=True)


@pytest.mark.skipif("sse2" not in machines(), reason="sets the mode of an x86")
@pytest.mark.parametrize("element", FLOATS)
@pytest.mark.parametrize("name", NAMES)
def test_functions_where_subnormal_numbers_are_flushed_as_in_xlas_threads(name, element):
    def flushing(code, *xs):
        before, during = code.variable(I32), code.variable(I32)
        code.call("llvm.x86.sse.stmxcsr", ir.VoidType(), before)
        code.store(code.load(before, I32) | 0x8040, during)
        code.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), during)
        yield code.library(name, element, *xs)  # which is stored before this goes on
        code.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), before)

    operands = [np.where(abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x) for x in arguments(name, element)]
    found = on_cpu(machine.host(), 16, flushing, *calling(name, element)[1:], operands)
    assert_accurate(name, operands, *found, may_flush=True)


@pytest.mark.parametrize("number", [2.0, 0.5, -3.0, 10.0])
def test_powers_with_a_constant_which_llvm_may_simplify(number):
    def powers(code, x):
        constant = code.constant("f32", number)
        return [code.library("pow", "f32", x, constant), code.library("pow", "f32", constant, x)]

    (x,), function = arguments("exp", "f32"), (powers, ["f32"], ["f32"] * 2)
    runs = [on_cpu(machines()[name], 8, *function, [x]) for name in ("host", "libm")]
    for first, second in runs + ([on_gpu(*function, [x])] if libdevice.functions() else []):
        assert_accurate("pow", [x, np.full_like(x, number)], first, may_flush=True)
        assert_accurate("pow", [np.full_like(x, number), x], second, may_flush=True)


@needs_libdevice
@pytest.mark.parametrize("element", FLOATS)
@pytest.mark.parametrize("name", NAMES)
def test_functions_on_the_gpu(name, element):
    operands = arguments(name, element)
    assert_accurate(name, operands, *on_gpu(*calling(name, element), operands), may_flush=False)


@pytest.mark.skipif(not libmvec.functions(), reason="needs libmvec")
@pytest.mark.parametrize("element", FLOATS)
def test_special_arguments_do_not_reach_libmvec(element, monkeypatch):
    """They would be right there too, but slow."""
    special = {
        "exp": [(-1e4, 0), (-np.inf, 0), (1e4, np.inf)],
        "log": [(0, -np.inf), (-1, np.nan), (np.inf, np.inf)],
        "pow": [(0, 2.5, 0), (0, -1, np.inf), (1e-30, 100, 0), (np.nan, 0, 1)],
        "atan2": [(0, 0, 0), (0, -1, np.pi), (1, 0, np.pi / 2)],
    }
    seen, pure = [], functions._Function._pure

    def spying(code, symbol, operands):
        code.store(operands[0], code.op("inttoptr", code.index(seen[-1].ctypes.data), POINTER))
        return pure(code, symbol, operands)

    monkeypatch.setattr(functions._Function, "_pure", spying)
    for name in special.keys() & libmvec.functions():
        for *operands, expected in (np.array(case, DTYPES[element])[:, None].repeat(2, 1) for case in special[name]):
            seen.append(np.zeros(16, DTYPES[element]))
            np.testing.assert_equal(on_cpu(machine.host(), 2, *calling(name, element), operands), [expected])
            assert seen[-1][0] == 1


def everything(code, *operands):
    pairs = zip(FLOATS, operands, strict=True)
    return [code.library(name, e, *[x, -x][: libmvec.ARITIES[name]]) for e, x in pairs for name in NAMES]


EVERYTHING = (everything, FLOATS, [element for element in FLOATS for _ in NAMES])


def converting(source):
    results = [x for x in TYPES if source not in ("i32", "i64", "f64") or x not in ("f16", "bf16")]
    return lambda code, x: [code.converted(x, source, result) for result in results], [source], results


def numbers_of(element):
    """Every one of a short type. Of a float, also ties of the short floats and the ends of the integers."""
    dtype, rng = DTYPES[element], np.random.default_rng(0)
    if element == "i1":
        return np.arange(THREADS) % 3 == 0
    if dtype.itemsize <= 2:
        return np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    anything = rng.integers(0, 256, COUNT * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind == "i":
        return anything >> rng.integers(0, 8 * dtype.itemsize, COUNT).astype(dtype)
    ends = (2.0 ** np.arange(-26, 66)[:, None] + [-1, -0.5, 0, 0.5]).ravel()
    ties = [(rng.integers(0, 4 << bits, 200) + 0.5) * 2.0**low for bits, low in ((7, -9), (10, -24), (10, 4))]
    exact = np.concatenate([ends, *ties, [0, 65504, 65520, np.finfo("f4").max, np.inf, np.nan]]).astype(dtype)
    with np.errstate(over="ignore"):
        near = np.concatenate([exact, np.nextafter(exact, 0), np.nextafter(exact, np.inf)])
    return np.concatenate([near, -near, anything])[: 2 * COUNT]


@pytest.mark.parametrize("source", TYPES)
def test_conversions_are_xlas(source, x64):
    x, (compute, sources, results) = numbers_of(source), converting(source)
    expected = jax.jit(lambda x: [jax.lax.convert_element_type(x, DTYPES[result]) for result in results])(x)
    targets = machines()
    cases = [(targets["host"], 16), (targets["host"], 2), (targets.get("sse2", targets["host"]), 4)]
    runs = [on_cpu(target, lanes, compute, sources, results, [x]) for target, lanes in cases]
    runs.append(on_gpu(compute, sources, results, [x]))
    with np.errstate(all="ignore"):
        size = abs(x.astype("f8"))
        is_flushed = (size > 0) & (size < np.finfo("f4").tiny)  # by XLA's threads, and not by this one
        for found, result, wanted in (each for run in runs for each in zip(run, results, expected, strict=True)):
            wanted = np.where(is_flushed, x.astype(DTYPES[result]), wanted)
            is_same = found.view(f"u{found.itemsize}") == wanted.view(f"u{found.itemsize}")
            is_same |= (found != found) & (wanted != wanted)
            assert is_same.all(), f"to {result}: {x[~is_same][:4]} gave {found[~is_same][:4]}"


@pytest.mark.parametrize(
    "target", [machine.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 16), PLAIN_X86]
)
def test_other_processors_need_only_libm(target):
    for function in (EVERYTHING, converting("f32"), converting("f16"), converting("bf16")):
        assert not re.search(rb"_ZGV|library\.|__\w+[hb]f|__gnu", cpu_object(target, 4, *function, COUNT))


def test_a_machine_says_what_its_code_is_linked_against():
    assert all(repr(name) in str(machine.host()) for name in libmvec.functions())


def test_asking_what_the_libraries_have_does_not_load_llvm():
    script = (
        "import sys; from hlotool.kernels.cpu import libmvec; from hlotool.kernels.gpu import libdevice;"
        "libmvec.functions(), libdevice.functions(); assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@needs_libdevice
@needs_ptxas
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_ptxas_accepts_them_and_finds_no_spill(architecture):
    for function in (EVERYTHING, *map(converting, ("f32", "f64", "f16", "bf16", "i8", "ui16"))):
        text = gpu_text(*function)
        assert ".version 7.0" in text and ".func" not in text and text.count(".entry") == 1
        head, body = text.split("\n{\n", 1)
        assert not assembler.assembled(f"{head}\n.minnctapersm 1\n{{\n{body}", architecture).spilled_bytes


@needs_libdevice
@needs_ptxas
def test_a_spill_beside_the_stack_of_a_sine_counts():
    def crowded(code, *operands):
        return [code.library("sin", "f64", operands[0]), *operands[:0:-1]]

    head, body = gpu_text(crowded, ["f64"] * 32, ["f64"] * 32).split("\n{\n", 1)
    assert "__local_depot" in body and not assembler.assembled(f"{head}\n{{\n{body}", "sm_80").spilled_bytes
    assert assembler.assembled(f"{head}\n.maxnreg 24\n{{\n{body}", "sm_80").spilled_bytes


@needs_libdevice
@needs_ptxas
def test_many_calls_whose_results_are_used_late_need_few_registers():
    def products(code, *operands):
        return [code.library("sin", "f64", x) * code.library("cos", "f64", x) for x in operands]

    assert assembler.assembled(gpu_text(products, ["f64"] * 8, ["f64"] * 8), "sm_90").registers <= 64


def test_only_a_kernel_that_calls_libdevice_needs_it(monkeypatch):
    monkeypatch.setattr(libdevice, "path", lambda: None)
    assert not libdevice.functions() and gpu_text(*converting("f32"))
    with pytest.raises(HlotoolError, match=r"__nv_expf from CUDA's libdevice"):
        gpu_text(*calling("exp", "f32"))


def simulated(*lines):
    """Each of 32 threads runs these, and has `%rd1` point at the result."""
    body = "\n".join(["ld.param.b64 %rd1, [out];", *lines, "ret;"])
    text, out = f".visible .entry lines(.param .u64 out)\n.reqntid 32\n{{\n{body}\n}}", np.zeros(32, np.int8)
    simulator.run(ptx.Launch(text, 1, 32, 0), [out])
    return out


def test_the_simulator_tells_bytes_apart_and_has_integer_extremes():
    clamped = [
        "sub.s32 %r1, %tid.x, 16;",
        "max.s32 %r2, %r1, -3;",
        "min.s32 %r3, %r2, 5;",
        "add.s64 %rd2, %rd1, %tid.x;",
    ]
    assert simulated(*clamped, "st.global.b8 [%rd2], %r3;").tolist() == np.arange(-16, 16).clip(-3, 5).tolist()
    with pytest.raises(KernelFault, match="race"):
        simulated("st.global.b8 [%rd1+1], %tid.x;")


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("ld.local.b32 %r1, [__local_depot0+4];", KernelFault, "nothing has written"),
        ("st.local.b32 [__local_depot0+8], 1;", KernelFault, "out of the range"),
        ("cvt.rna.f32.f64 %r1, %rd1;", AssertionError, "unknown PTX"),
        ("sin.approx.f32 %r1, %r2;", AssertionError, "unknown PTX"),
        ("call.uni other;", AssertionError, "unknown PTX"),
    ],
)
def test_the_simulator_refuses(line, error, message):
    with pytest.raises(error, match=message):
        simulated(".local .align 4 .b8 __local_depot0[8];", line)
