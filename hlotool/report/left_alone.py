"""What takes the most time in the program that runs although no rewrite touched it, why, and what to try next."""

from collections import defaultdict
from collections.abc import Iterable

from hlotool.driver.outcome import Outcome
from hlotool.driver.workbench import KERNELS_INEXACT, KERNELS_OFF
from hlotool.report import work
from hlotool.report.counting import COLLECTIVES
from hlotool.report.hints import MOVES
from hlotool.report.model import ESTIMATED, TIMED, LeftAlone, Profile, Times
from hlotool.report.places import GENERATED, Places
from hlotool.rewrite.common.context import FFT_KERNELS
from hlotool.rewrite.common.log import Event

_MOST, _LEAST_SHARE = 3, 0.1
_FFT, _PRODUCT, _CONVOLUTION, _COLLECTIVE, _COPY, _LOOP, _SORT, _INDEXED, _CALL, _FUSED = range(10)
_FAMILIES = {
    "fft": _FFT,
    "sort": _SORT,
    "dot": _PRODUCT,
    "convolution": _CONVOLUTION,
    **dict.fromkeys(["while", "call", "conditional"], _LOOP),
    **dict.fromkeys(["gather", "scatter"], _INDEXED),
    **dict.fromkeys(COLLECTIVES, _COLLECTIVE),
    **dict.fromkeys(MOVES, _COPY),
}
_USUAL = {  # the reason and the next step, where no rewrite has said more
    _FFT: ("no generated kernel was tried for it", "Ask for one with kernels=True or --kernels"),
    _PRODUCT: ("hlotool has no faster matrix product", "Try a narrower type, or fewer and larger products"),
    _CONVOLUTION: (
        "hlotool has no faster convolution of this shape",
        "Try shifted slices for a small window, or jax.scipy.signal.fftconvolve for a large one",
    ),
    _COLLECTIVE: ("no rewrite sends less here", "Shard an axis that this line does not act along"),
    _COPY: ("no rewrite removes this copy", "Keep the array in the order and shape in which the next op reads it"),
    _LOOP: ("this is the cost of the loop or branch itself", "Do more in each trip, with vmap or unroll="),
    _SORT: ("hlotool has no faster sort", "Use lax.top_k if only the largest matter"),
    _INDEXED: ("no rewrite turns these indices into slices", "Use slices, or indices that are known when tracing"),
    _CALL: ("it calls a library or Python, which hlotool cannot see into", "Call it less often, on larger batches"),
    _FUSED: ("XLA fuses this arithmetic, and no rewrite removes any", "Try a narrower type, or compute it less often"),
}
_BATCH = "Batch several transforms with vmap, or insist with kernels=True or --kernels"
_KERNEL_STEPS = {  # by words of the reason
    KERNELS_INEXACT: "Leave out exact=True or --exact, if other rounding will do",
    KERNELS_OFF: "Pass --kernels, or leave out kernels=False",
    "too small": _BATCH,
    "fewer than": _BATCH,
    "`four-step` is off": "Turn `four-step` on, in the tactic file or with --only, or tune again",
    "`Bluestein` is off": "Turn `Bluestein` on, or pad or crop that axis to one of those lengths",
    "the longest that gets kernels": "Transform that axis in shorter blocks",
    "nothing to transform": "Leave out the transform along that axis",
    "precision": "Transform float32 or float64 data",
}
_COMPARE = "Time the alternatives on this machine with tune=True or hlotool tune"


def find(outcome: Outcome, profile: Profile | None = None) -> list[LeftAlone]:
    """Largest first. Lines that share a reason count as one, since those of a solver often matter only together."""
    times = profile.by_kind if profile else _estimated(outcome)
    rewritten = {event.source for event in outcome.chosen.log.fired}
    alike: dict[tuple[int, str, str, str], list[tuple[str, str, float]]] = defaultdict(list)
    for source, kinds in times.items():
        for kind, time in kinds.items():
            # An FFT that is still XLA's has missed the largest gain, whatever else was done on its line.
            if kind not in GENERATED and ((family := _family(kind)) == _FFT or source not in rewritten):
                alike[family, *_explained(outcome, source, family)].append((source, kind, time))
    total, found = sum(time for kinds in times.values() for time in kinds.values()), []
    guessed = {line.source for line in profile.lines if line.basis != TIMED} if profile else set(times)
    for (_, rewrite, reason, step), parts in alike.items():
        if total and (share := sum(time for *_, time in parts) / total) >= _LEAST_SHARE:
            sources = _slowest_first((source, time) for source, _, time in parts if source) or [""]
            ops = _slowest_first((kind, time) for _, kind, time in parts)
            basis = TIMED if profile and guessed.isdisjoint(sources) else ESTIMATED
            found.append(LeftAlone(sources[0], len(sources) - 1, ops[:2], share, basis, rewrite, reason, step))
    return sorted(found, key=lambda each: -each.share)[:_MOST]


def _slowest_first(times: Iterable[tuple[str, float]]) -> list[str]:
    totals: dict[str, float] = defaultdict(float)
    for name, time in times:
        totals[name] += time
    return sorted(totals, key=lambda name: -totals[name])


def _estimated(outcome: Outcome) -> Times:
    chosen, places = outcome.chosen, Places(outcome.chosen)
    times: Times = defaultdict(lambda: defaultdict(float))
    for launch in chosen.traffic.launches:
        if op := launch.op:
            cost = work.of_launch(launch, chosen.hlo, places.holders[op.name], chosen.target.costs)
            times[places.source(op)][places.kind(op)] += cost
    return times


def _family(kind: str) -> int:
    if kind.startswith(("__cublas", "__cudnn", "__onednn")):
        return _CONVOLUTION if "conv" in kind else _PRODUCT
    is_call = "_" in kind or not kind.islower()  # opcodes have neither
    return _FAMILIES.get(kind.removesuffix("-start").removesuffix("-done"), _CALL if is_call else _FUSED)


def _explained(outcome: Outcome, source: str, family: int) -> tuple[str, str, str]:
    """The rewrite that could have helped, if any, the reason, and the next step."""
    if family == _FFT:
        declined = [event for event in outcome.declined if event.rewrite == FFT_KERNELS]
        # A reason from a cached plan has no line.
        if event := next((x for place in (source, "") for x in declined if x.source == place), None):
            step = next((step for words, step in _KERNEL_STEPS.items() if words in event.text), _USUAL[_FFT][1])
            return FFT_KERNELS, event.text, step
        if reason := next((why for name, why in outcome.lost if FFT_KERNELS in name.split(" + ")), None):
            return FFT_KERNELS, f"the program with them lost, because {reason}", _COMPARE
    elif family not in (_PRODUCT, _CONVOLUTION, _CALL, _SORT):
        if event := next((x for x in outcome.declined if source and x.source == source and _is_about(x, family)), None):
            return event.rewrite, event.text, _USUAL[family][1]
        if outcome.lost and not outcome.is_rewritten:
            return "", f"the rewrites that applied lost, because {outcome.lost[0][1]}", _COMPARE
    return "", *_USUAL[family]


def _is_about(event: Event, family: int) -> bool:
    """A line may hold an FFT and other ops. Only its exchanges come from the FFT."""
    return event.rewrite != FFT_KERNELS and (family == _COLLECTIVE or "FFT" not in event.rewrite + event.text)
