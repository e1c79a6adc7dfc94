"""Making a gated map twice, where that is quicker than sending it through external memory.

Squeeze-and-excite reads its map once for the mean, and again when the gate is known.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeGuard

from compiler.graph import Graph, Op, Shape
from compiler.lowering.network import Network
from compiler.ops.convolution import ChannelScale, Kernel
from compiler.schedule.context import Context
from compiler.schedule.partition import LONGEST_GROUP, Partitioner

MARGIN = LONGEST_GROUP
"""The steps on each side of a repeat whose groups it may change."""
LEAST_GAIN = 0.01


class Repeat(NamedTuple):
    expansion: Op
    kernel: Op
    scale: Op


def _again(name: str) -> str:
    return f"{name} (again)"


def with_repeats(graph: Graph, shapes: Mapping[str, Shape], plain: Partitioner) -> Partitioner:
    """A partitioner for the graph with the repeats that pay."""

    def partitioner(repeats: Collection[Repeat]) -> Partitioner:
        network = Network(_repeating(graph, repeats), shapes, plain.context.target.core)
        return Partitioner(Context(network, plain.context.target))

    offers = []
    for repeat in _candidates(graph, plain):
        other = partitioner([repeat])
        before, after = (one.price(_around(repeat, one)) for one in (plain, other))
        if after < before * (1 - LEAST_GAIN):
            offers.append((before - after, repeat))
    chosen: list[Repeat] = []
    for _, repeat in sorted(offers, key=lambda offer: -offer[0]):
        # Neighbours were priced without each other, and both would want the same idle engines.
        if not any(_place(one.kernel, plain) in _around(repeat, plain) for one in chosen):
            chosen.append(repeat)
    return partitioner(chosen) if chosen else plain


def _candidates(graph: Graph, plain: Partitioner) -> Iterator[Repeat]:
    """Those whose map is spilled, and takes longer to store and load than to make."""
    context, ops = plain.context, {op.name: op for op in graph.ops}
    steps = {step.name: step for step in context.network.steps}
    spilled = {name for choice in plain.best for name in choice.loaded}
    for scale in graph.ops:
        if not isinstance(scale, ChannelScale) or scale.inputs[0] not in spilled:
            continue
        kernel = ops.get(scale.inputs[0])
        expansion = ops.get(kernel.inputs[0]) if kernel else None
        if not (_is_plain(kernel) and _is_plain(expansion)):
            continue
        repeat = Repeat(expansion, kernel, scale)
        if not all(op.name in steps for op in repeat):
            continue
        busy = Counter[int]()
        for step in steps[expansion.name], steps[kernel.name]:
            busy[step.engine] += step.cycles(step.result.whole)
        if max(busy.values()) < 2 * steps[kernel.name].result.words * context.port.word_cycles:
            yield repeat


def _is_plain(op: Op | None) -> TypeGuard[Kernel]:
    """Whether it is a convolution with no residual."""
    return isinstance(op, Kernel) and len(op.inputs) == 1


def _repeating(graph: Graph, repeats: Collection[Repeat]) -> Graph:
    instead = {
        scale: (
            replace(expansion, name=_again(expansion.name)),
            replace(kernel, name=_again(kernel.name), inputs=(_again(expansion.name),)),
            replace(scale, inputs=(_again(kernel.name), *scale.inputs[1:])),
        )
        for expansion, kernel, scale in repeats
    }
    return replace(graph, ops=tuple(new for op in graph.ops for new in instead.get(op, [op])))


def _place(op: Op, partitioner: Partitioner) -> int:
    return [step.name for step in partitioner.context.network.steps].index(op.name)


def _around(repeat: Repeat, partitioner: Partitioner) -> range:
    first, last = (_place(op, partitioner) for op in (repeat.expansion, repeat.scale))
    return range(len(partitioner.context.network.steps))[max(first - MARGIN, 0) : last + MARGIN]
