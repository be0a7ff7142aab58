"""Forces random tactics of every target on a random program, runs it on CPU devices, and compares with `jax.jit`."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib.mlir import ir

from checks.generator.case import Case
from hlotool.driver import cost, source
from hlotool.driver.cost import Candidate
from hlotool.driver.verification.deviation import between
from hlotool.errors import Declined
from hlotool.ir.graph import Graph, Node
from hlotool.ir.verifier import InvalidGraph, verify
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.common.pass_type import watching
from hlotool.rewrite.passes import apply_plan
from hlotool.settings import LEAVE
from hlotool.target import GPU, Target
from hlotool.xla.compiling.lowered import LoweredCompiler

MATCHES = "matches"
NOISE = "differs within what rounding the input changes"
UNCHANGED = "nothing fired"
REFUSED = "refused: XLA would miscompile or reshard it"
XLA_FAILS = "skipped: jax.jit crashes, hangs, cannot run it, or gives no finite result"
WRONG = "WRONG"
FAILED = "FAILED"

# Of the largest element. Integers must be equal.
_TOLERANCES = {"float64": 1e-11, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_NOISE_MARGIN = 10
_ENDLESS = 90  # firings of one rewrite. Programs are so short that it must be undoing another's work, or its own
_KERNELS_EVERY = 5  # seeds. Kernels leave no FFT for the later passes, which need their share of programs
# LLVM's passes take most of the time, and come after all that a rewrite can affect.
_QUICK_BUILD = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
    **({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}),
}
# Those that a plan keeps when it leaves out the rewrites that remove work, so that they meet programs as written.
LAYOUT_REWRITES = frozenset(
    {"distributed FFT", "merge exchanges", "overlap", "tiling", "axis order"}
    | {"blocked unpack", "fuse shifts", "unscaled inverse FFT", "fuse sum"}
)


@dataclass
class Result:
    seed: int
    verdict: str
    detail: str = ""
    rewrites: list[str] = field(default_factory=list)
    tactics: list[str] = field(default_factory=list)

    @property
    def is_fault(self) -> bool:
        return self.verdict in (WRONG, FAILED)


class _RandomTactics(Log):
    rng: random.Random

    def choose(self, rewrite: str, what: str, at: Node, tactics: Sequence[str], default: str) -> str:
        forced = LEAVE if self.rng.random() < 0.2 else self.rng.choice(tactics)
        return super().choose(rewrite, what, at, tactics, default if self.rng.random() < 0.3 else forced)


def random_plan(rng: random.Random, with_kernels: bool) -> Plan:
    """For a machine that mixes the CPU's needs and the GPU's, with thresholds that small arrays meet."""
    exact, only = rng.random() < 0.15, None if rng.random() < 0.9 else LAYOUT_REWRITES
    machine = Target(
        merged_bytes=rng.choice([0, 1 << 20, 1 << 20]),
        cache_bytes=rng.choice([None, None, 512, 1024, 4096, 16384]),
        overlaps_exchanges=rng.random() < 0.2,
        scales_inverse_fft=not exact and rng.random() < 0.5,
        picks_payload_layouts=(is_gpu := rng.random() < 0.5),
        smallest_fused_sum=256 if not exact and rng.random() < 0.7 else None,
        reads_edge_bins=is_gpu,
        shared_pack_peers=None if is_gpu else 4,
        smallest_kernel_bytes=1 if with_kernels else None,
        shared_bytes=GPU.shared_bytes,
        weighs_later_orders=is_gpu,
        platform="gpu" if is_gpu else "",  # its kernels then run through the CPU's back end
        exchanges_one_buffer=is_gpu,
        smallest_loop_bytes=256,
        line_bytes=16,
    )
    return Plan(machine, exact, only=only)


def with_respelling(plan: Plan, rng: random.Random) -> Plan:
    """For a machine that also wants copies and arithmetic respelled."""
    machine = replace(
        plan.target,
        smallest_respelled_bytes=rng.choice([1, 1, 256]),
        longest_short_axis=rng.choice([None, 4, 8, 8]),
        product_speedup=rng.choice([None, 4, 64]),
        stores_shifts=rng.random() < 0.7,
        transposes_for_convolutions=True,
        multiplies_inserted_zeros=True,
        recomputes_broadcasts=True,
    )
    return replace(plan, target=machine)


@dataclass
class Trial:
    case: Case

    def __post_init__(self) -> None:
        self._arguments = self.case.placed(self.case.values)
        self._compiler = LoweredCompiler(jax.jit(self.case.function).lower(*self._arguments), _QUICK_BUILD)

    @cached_property
    def _original(self) -> Candidate:
        return self._compiled(self._compiler.module)

    @cached_property
    def _wanted(self) -> tuple[list[Any], list[np.ndarray]]:
        return self._run(self._original, self._arguments)

    @property
    def has_reference(self) -> bool:
        try:
            return self._original.runs and all(np.isfinite(value).all() for value in self._wanted[1])
        except jax.errors.JaxRuntimeError:
            return False

    def rewritten(self) -> tuple[ir.Module | None, Log]:
        """No module if nothing fires."""
        log = _RandomTactics()
        log.rng = random.Random(f"tactics {self.case.seed}")
        plan = random_plan(log.rng, with_kernels=self.case.seed % _KERNELS_EVERY == 0)
        if (rng := random.Random(f"respelling {self.case.seed}")).random() < 0.5 or self.case.is_indexing:
            plan = with_respelling(plan, rng)
        with self._compiler.module.context:
            if (start := source.as_written(self._original)) is None:
                return None, log
            with suppress(Declined):
                start = source.partitioned(start, self._original, self._compiler, plan)
            log.fired += start.log.fired
            graph = apply_plan(start.graph, plan, log)
            return start.emit(graph) if log.fired else None, log

    def judge(self, module: ir.Module | None, log: Log) -> Result:
        verdict, detail = self._verdict(self._compiled(module)) if module else (UNCHANGED, "")
        for rewrite, times in Counter(event.rewrite for event in log.fired).items():
            if times >= _ENDLESS:
                verdict, detail = FAILED, f"{rewrite} fired {times} times"
        tactics = {f"{site.rewrite}: {site.chosen}" for site in log.sites.values() if not site.is_switch}
        rewrites = sorted({event.rewrite for event in log.fired})
        return Result(self.case.seed, verdict, f"{self.case}; {detail}" if detail else "", rewrites, sorted(tactics))

    def _compiled(self, module: ir.Module) -> Candidate:
        return Candidate(module, self._compiler.compile(module), replace(self._compiler.target, smallest_fused_sum=256))

    def _verdict(self, candidate: Candidate) -> tuple[str, str]:
        if cost.why_unsafe(candidate, self._original, self._compiler):
            return REFUSED, ""
        (calls, got), (wanted_calls, wanted) = self._run(candidate, self._arguments), self._wanted
        if calls != wanted_calls:
            return WRONG, f"callbacks ran as {calls}, not {wanted_calls}"
        verdict = MATCHES, ""
        for index, (actual, expected) in enumerate(zip(got, wanted, strict=True)):
            if not (error := between(expected, actual).largest) <= (allowed := _tolerance(expected)):
                detail = f"value {index} is off by {error:.3g}, where {allowed:.3g} is allowed"
                if not (allowed and error <= _NOISE_MARGIN * self._noise(index, expected)):
                    return WRONG, detail
                verdict = NOISE, detail
        return verdict

    def _noise(self, index: int, expected: np.ndarray) -> float:
        """How far `jax.jit` itself moves when each input moves by its last bit. A result can be all cancellation."""
        rng, step = np.random.default_rng(0), float(jnp.finfo(self.case.dtype).eps)
        nudged = [(x * (1 + step * rng.choice([-1, 1], x.shape))).astype(x.dtype) for x in self.case.values]
        return between(expected, self._run(self._original, self.case.placed(nudged))[1][index]).largest

    def _run(self, candidate: Candidate, arguments: list[Any]) -> tuple[list[Any], list[np.ndarray]]:
        """Who called back, and then the results with what the callbacks were given."""
        self.case.heard.clear()
        results = [np.asarray(leaf) for leaf in jax.tree.leaves(candidate.executable(*arguments))]
        jax.effects_barrier()
        heard = self.case.heard if self.case.orders_effects else sorted(self.case.heard, key=lambda call: call[0])
        return [caller for caller, _ in heard], [*results, *(value for _, value in heard)]


def verify_result(name: str, before: Graph, after: Graph) -> None:
    try:
        verify(after)
    except InvalidGraph as error:
        raise InvalidGraph(f"after {name}, {error}") from None


@contextmanager
def trial_of(seed: int) -> Iterator[Trial]:
    case = Case(seed)
    with ExitStack() as patches:
        patches.callback(jax.config.update, "jax_enable_x64", jax.config.read("jax_enable_x64"))
        jax.config.update("jax_enable_x64", case.needs_x64)  # for every thread, since callbacks run on others
        patches.enter_context(watching(verify_result))
        yield Trial(case)


def check(seed: int) -> Result:
    with trial_of(seed) as trial:
        return trial.judge(*trial.rewritten()) if trial.has_reference else Result(seed, XLA_FAILS)


def _tolerance(expected: np.ndarray) -> float:
    if not jnp.issubdtype(expected.dtype, jnp.inexact):
        return 0
    return _TOLERANCES[jnp.finfo(expected.dtype).dtype.name] * between(expected, expected).scale
