"""A group of consecutive steps that run together, band of rows by band, with one tiling."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from compiler.lowering.layout import Region, ceil_div, cut
from compiler.lowering.network import Network
from compiler.lowering.partial import Splitter
from compiler.lowering.step import Step
from compiler.lowering.window import MAX_SIDE
from compiler.schedule.timing import Port
from rtl.config import Target
from rtl.isa.header import Engine

CHUNKS = 20
"""Weights are loaded in chunks of about this fraction of the scratchpad."""
SLICE_BYTES = 200
"""Instructions for one slice of a chain."""


class Style(Enum):
    RINGS = auto()
    """Every value has a ring of rows, with all its channels."""
    SLICES = auto()
    """Values that are made and used channel by channel exist only a slice at a time."""
    STREAMED = auto()
    """As slices, and a lone convolution loads its input again for each block that it makes."""
    CARRIED = auto()
    """As streamed, with more sums than the accumulators hold. The others wait in the scratchpad."""

    @property
    def streams(self) -> bool:
        return self in (Style.STREAMED, Style.CARRIED)


class Tiling(NamedTuple):
    height: int
    """Rows in a band, of the tallest value that leaves the group."""
    style: Style
    lean: bool = False
    """Whether to use the least memory, even though engines must then take turns."""


class Context:
    """What every group of a network shares."""

    def __init__(self, network: Network, target: Target) -> None:
        self.network = network
        self.port = Port(target)
        self.capacity = target.core.scratchpad_words
        self.chunk = self.capacity // CHUNKS
        self.splitter = Splitter(self.chunk)
        takes = {i for i in range(len(network.steps)) if self._takes_slices(i)}
        self.taps = [i in takes and not step.splits_rows for i, step in enumerate(network.steps)]
        """Whether each step can average the slices of the step before, whoever else reads them."""
        self.follows = [
            i in takes and step.splits_rows and self._reads_alone(i)
            for i, step in enumerate(network.steps)
        ]
        """Whether it is the only reader of the step before, and can take it slice by slice."""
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


class Band(NamedTuple):
    made: dict[str, range]
    """The rows of each value that are computed or loaded in this band."""
    oldest: dict[str, int]
    """The first row of each value that it reads."""


class Chain(NamedTuple):
    """Steps that work through a band's channels together, ``width`` blocks at a time."""

    steps: Sequence[Step]
    parts: Sequence[Sequence[Step]]
    """For each step, the partial sums that make one of its tiles."""
    width: int
    batch: int
    """The blocks in the accumulators at once. It is less than ``width`` if sums are carried."""


class Group:
    def __init__(self, context: Context, span: range, tiling: Tiling) -> None:
        network = context.network
        self.context, self.span, self.tiling = context, span, tiling
        self.layouts = network.layouts
        self.steps = network.steps[span.start : span.stop]
        names = [step.name for step in self.steps]
        self.uses = Counter(name for step in self.steps for name in step.inputs)
        self.entering = [name for name in self.uses if name not in names]
        self.leaving = context.leaving(span)
        self.rows = context.tallest(span)
        self.band_count = ceil_div(self.rows, tiling.height)
        self.threaded = {
            network.steps[index - 1].name
            for index in span[1:]
            if tiling.style is not Style.RINGS and (context.follows[index] or context.taps[index])
        }
        """Values inside chains. Rows that two bands need are made twice."""

    def bands(self) -> Iterator[Band]:
        """Work backward from a share of each leaving value to the rows that it needs."""
        done = dict.fromkeys((*self.entering, *(step.name for step in self.steps)), 0)
        for index in range(self.band_count):
            share = min((index + 1) * self.tiling.height, self.rows)
            wanted = done | {n: self.layouts[n].rows * share // self.rows for n in self.leaving}
            band = Band({}, {})
            for step in reversed(self.steps):
                name = step.name
                if name in self.threaded:
                    rows = range(band.oldest.get(name, wanted[name]), wanted[name])
                else:
                    rows = range(done[name], max(wanted[name], done[name]))
                    done[name] = rows.stop
                band.made[name] = rows
                if not rows:
                    continue
                needs = step.needs(Region(rows, range(step.result.blocks)))
                for source, (need, _) in zip(step.inputs, needs, strict=True):
                    if need:
                        wanted[source] = max(wanted[source], need.stop)
                        band.oldest[source] = min(band.oldest.get(source, need.start), need.start)
            for name in self.entering:
                band.made[name] = range(done[name], wanted[name])
                done[name] = wanted[name]
            yield band

    def ring_rows(self, name: str, bands: Sequence[Band]) -> int:
        """Room for what a band reads and, unless lean, for later bands to be made meanwhile."""
        live, fresh = 1, 0
        for index, (made, oldest) in enumerate(bands):
            rows = made[name]
            live = max(live, rows.stop - min(oldest.get(name, rows.start), rows.start))
            if index and not self.tiling.lean:
                fresh = max(fresh, len(rows))
        return min(live + fresh * self._slack(name, fresh), self.layouts[name].rows)

    def _slack(self, name: str, rows: int) -> int:
        """How many bands of this many rows a value's maker may run ahead."""
        if rows * self.layouts[name].row_words > self.context.chunk:
            return 1
        # A residual must outlast the pipeline that it bypasses, and a transfer may find the port
        # busy with weights.
        return 1 + (self.uses[name] > 1) + (name in self.entering or name in self.leaving)

    def chains(self, bands: Sequence[Band]) -> list[Chain] | None:
        """None if the hardware cannot make tiles of this size."""
        heights = {s.name: max(1, *(len(band.made[s.name]) for band in bands)) for s in self.steps}
        splitter, style = self.context.splitter, self.tiling.style
        streamed, carried = style.streams, style is Style.CARRIED
        chains, steps, parts = [], [], []
        for step in self.steps:
            steps.append(step)
            parts.append(
                splitter.parts(step, heights[step.name], streamed=streamed, carried=carried)
            )
            if not parts[-1] or (step.splits_rows and heights[step.name] > MAX_SIDE):
                return None
            if step.name not in self.threaded:
                if all(part[0] is s for s, part in zip(steps, parts, strict=True)):
                    width = self._width(steps, heights)
                elif streamed and not self.tiling.lean:
                    width = splitter.width(parts[0], heights[step.name])
                else:
                    width = 1
                batch = width
                if carried:
                    width = splitter.carried_width(parts[0], heights[step.name])
                    if width <= batch or step.result.columns > step.core.accumulator_pixels:
                        return None
                chains.append(Chain(steps, parts, width, batch))
                steps, parts = [], []
        return chains

    def _width(self, steps: Sequence[Step], heights: dict[str, int]) -> int:
        blocks, unit = steps[-1].result.blocks, steps[-1].block_step
        if not unit or self.tiling.lean:
            return unit or blocks
        context, sliced = self.context, self.tiling.style is not Style.RINGS
        count = max(step.constant_words for step in steps) / context.chunk
        if sliced:
            words = max(heights[step.name] * step.result.row_words for step in steps)
            count = max(count, words / (2 * context.chunk))
        if sliced or self.band_count == 1:
            # The array idles while the last slice passes the other engines, but each slice costs
            # instructions. The sum of the two is least at the square root of their ratio.
            others = sum(
                step.cycles(Region(range(heights[step.name]), range(blocks)))
                for step in steps
                if step.engine is not Engine.POINTWISE
            )
            count = max(count, math.sqrt(others / (SLICE_BYTES * context.port.byte_cycles)))
        units = math.ceil(blocks / unit / max(count, 1))
        return min(units, min(step.most_blocks for step in steps) // unit) * unit

    @cached_property
    def sliced(self) -> set[str]:
        """Values that, unless they are kept whole on chip, pass through it tile by tile."""
        if self.tiling.style is Style.RINGS:
            return set()
        names = self.threaded | {name for name in self.leaving if name not in self.uses}
        for step in self.steps:
            needs = step.needs(Region(range(1), range(step.block_step or step.result.blocks)))
            for name, need in zip(step.inputs, needs, strict=True):
                narrow = len(need.blocks) < self.layouts[name].blocks
                streamed = self.tiling.style.streams
                if name in self.entering and self.uses[name] == 1 and (narrow or streamed):
                    names.add(name)
        return names

    def copies(self, words: int) -> int:
        """How many slices of this size take turns in a buffer."""
        return 1 if self.tiling.lean else 3 if words <= self.context.chunk else 2
