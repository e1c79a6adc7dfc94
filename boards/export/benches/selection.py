"""Choosing, from the cases that ``sim.check`` runs, those that Icarus finishes in seconds."""

from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from compiler.graph import Shape
from compiler.lowering.network import Network
from rtl.config import Target
from sim.cases import Case
from sim.check import DEFAULT_SEED, cases_of

KIND_CYCLES = {"depthwise": 3000, "pointwise": 3000, "roi_pool": 8000, "nms": 12000, "table": 3000}
"""What each kind of op may take. The wider an engine, the slower it simulates."""


class Sample(NamedTuple):
    case: Case
    network: Network
    cycles: int
    """An estimate, and no less than the words that it needs."""


def input_shapes(case: Case) -> dict[str, Shape]:
    return {name: Shape(*value.shape) for name, value in case.inputs.items()}


def samples_by_kind(module: str, target: Target) -> list[list[Sample]]:
    """For each kind of last op, curved or not: the first small cases, or else the smallest."""
    kinds = defaultdict(list)
    for case in cases_of(module, target, DEFAULT_SEED):
        network = Network(case.graph, input_shapes(case), target.core)
        if any(step.shared_words for step in network.steps):
            continue  # A bench runs each step alone.
        words = sum(layout.words for layout in network.layouts.values())
        words += sum(step.constant_words for step in network.steps)
        cycles = sum(step.cycles(step.result.whole) for step in network.steps)
        last = case.graph.ops[-1]
        kind = type(last), getattr(last, "curve", None) is None
        kinds[kind].append(Sample(case, network, max(words, cycles)))
    return [_within(KIND_CYCLES[module], samples) for samples in kinds.values()]


def _within(budget: int, samples: list[Sample]) -> list[Sample]:
    small = [sample for sample in samples if 3 * sample.cycles <= budget]
    totals = accumulate(sample.cycles for sample in small)
    chosen = [sample for sample, total in zip(small, totals, strict=True) if total <= budget]
    return chosen or [min(samples, key=lambda sample: sample.cycles)]
