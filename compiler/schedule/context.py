"""What every group of a network shares."""

from functools import cache

from compiler.lowering.banded import BandedStep
from compiler.lowering.depthwise import DepthwiseStep
from compiler.lowering.layout import Region, cut
from compiler.lowering.network import Network
from compiler.lowering.partial import Splitter, can_fold
from compiler.lowering.step import Step
from compiler.schedule.timing import Port
from rtl.config import Target

CHUNKS = 20
"""Weights are loaded in chunks of about this fraction of the scratchpad."""


def _cycles(step: Step, rows: int, blocks: int) -> int:
    return step.cycles(Region(range(rows), range(blocks)))


def _chunk_words(step: Step, blocks: range) -> int:
    return sum(runs.total for runs in step.constant_runs(blocks))


def _needed_rows(step: Step, rows: range) -> list[tuple[str, range]]:
    """Of each input that these whole rows of the result read."""
    needs = step.needs(Region(rows, range(step.result.blocks)))
    return [(name, need.rows) for name, need in zip(step.inputs, needs, strict=True) if need.rows]


def _twin(step: Step) -> BandedStep | None:
    """A depthwise layer's step on the array."""
    if not isinstance(step, DepthwiseStep):
        return None
    return BandedStep(step.op, step.sources, step.result.shape, step.core, None)


def _least_tile(step: Step) -> Region:
    return Region(range(1), range(step.block_step or step.result.blocks))


class Context:
    def __init__(self, network: Network, target: Target) -> None:
        self.network, self.target = network, target
        self.port = Port(target)
        self.capacity = target.core.scratchpad_words
        self.chunk = self.capacity // CHUNKS
        self.cycles = cache(_cycles)
        self.needed_rows = cache(_needed_rows)
        self.chunk_words = cache(_chunk_words)
        """The planner asks these of the same tiles again and again."""
        self.twin = cache(_twin)
        self.splitter = Splitter(self.chunk)
        takes = {i for i in range(len(network.steps)) if self._takes_slices(i)}
        self.taps = [i in takes and not step.splits_rows for i, step in enumerate(network.steps)]
        """Whether each step can average the slices of the step before, whoever else reads them."""
        self.follows = [
            i in takes and step.splits_rows and self._reads_alone(i)
            for i, step in enumerate(network.steps)
        ]
        """Whether it is the only reader of the step before, and can take it slice by slice."""
        self.folds = [
            self.taps[i - 1]
            and step.inputs == (network.steps[i - 1].name,)
            and can_fold(step)
            and step.constant_words > self.chunk
            for i, step in enumerate(network.steps)
        ]
        """Whether it is a large linear layer that can take each slice's average as it comes."""
        self.narrow = {
            (step.name, name)
            for step in network.steps
            for name, need in zip(step.inputs, step.needs(_least_tile(step)), strict=True)
            if len(need.blocks) < network.layouts[name].blocks
        }
        """Each step, with each input of which one tile may need only some blocks."""
        sharing = [index for index, step in enumerate(network.steps) if step.shared_words]
        self._sharing = range(min(sharing, default=0), max(sharing, default=-1) + 1)
        self.shared_words = max((step.shared_words for step in network.steps), default=0)
        rigid = {
            name
            for step in network.steps
            if not step.allows_gaps
            for name in (step.name, *step.inputs)
        }
        self._parities = {
            step.inputs[0]: step.stride_parity
            for step in network.steps
            if step.stride_parity is not None and step.inputs[0] not in rigid
        }
        self.whole_words = {n: self.words(n, x.rows, x.blocks) for n, x in network.layouts.items()}
        self.overwrites = {
            step.name: source
            for index, step in enumerate(network.steps)
            if (source := self._overwritten(index))
        }
        """For steps that can write over an input that nothing reads afterwards, that input."""

    def room(self, span: range) -> int:
        """The words that a group of these steps may use."""
        overlaps = span.start < self._sharing.stop and self._sharing.start < span.stop
        return self.capacity - overlaps * self.shared_words

    def leaving(self, span: range) -> list[str]:
        """What these steps make for later ones, or for the host."""
        network = self.network
        names = (step.name for step in network.steps[span.start : span.stop])
        return [n for n in names if n in network.outputs or network.readers[n][-1] >= span.stop]

    def tallest(self, span: range) -> int:
        return max(self.network.layouts[name].rows for name in self.leaving(span))

    def gap(self, name: str, blocks: int) -> int:
        """The words to leave after each row of a value on chip, to keep clear of bank conflicts."""
        words = blocks * self.network.layouts[name].columns
        return (words - self._parities.get(name, words)) % 2

    def words(self, name: str, rows: int, blocks: int) -> int:
        """The space that part of a value takes on chip."""
        return rows * (blocks * self.network.layouts[name].columns + self.gap(name, blocks))

    def word_cycles(self, name: str) -> float:
        """The port's time to move one word of a value."""
        if patches := self.network.patches.get(name):
            return self.port.picture(patches, 1) / patches.columns
        return self.port.word_cycles

    def _overwritten(self, index: int) -> str | None:
        network, step = self.network, self.network.steps[index]
        if step.overwrites is None:
            return None
        name, blocks = step.inputs[step.overwrites], step.result.blocks
        last = network.readers[name][-1] == index and step.inputs.count(name) == 1
        alike = network.layouts[name].blocks == blocks
        alike &= self.gap(name, blocks) == self.gap(step.name, blocks)
        return name if last and alike and name not in network.outputs else None

    def _reads_alone(self, index: int) -> bool:
        name = self.network.steps[index].inputs[0]
        return self.network.readers[name] == [index] and name not in self.network.outputs

    def _takes_slices(self, index: int) -> bool:
        step, before = self.network.steps[index], self.network.steps[index - 1]
        blocks = cut(range(step.result.blocks), 1)
        return (
            step.inputs[:1] == (before.name,)
            and step.block_step == before.block_step == 1
            and step.result.blocks == before.result.blocks > 1
            and all(step.needs(Region(range(1), b))[0].blocks == b for b in blocks)
        )
