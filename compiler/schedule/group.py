"""A group of consecutive steps that run together, band of rows by band, with one tiling."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from compiler.lowering.layout import ceil_div
from compiler.schedule.context import Context
from compiler.schedule.tiling import Style, Tiling


class Band(NamedTuple):
    made: dict[str, range]
    """The rows of each value that are computed or loaded in this band."""
    oldest: dict[str, int]
    """The first row of each value that it reads."""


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
        self.room = context.room(span)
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
                for source, need in self.context.needed_rows(step, rows):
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
        if self.tiling.tight:
            # An engine gains little by running ahead of itself.
            engines = {s.engine for s in self.steps if name == s.name or name in s.inputs}
            crosses = len(engines) > 1 or name in self.entering or name in self.leaving
            return max(crosses, 2 * (self.uses[name] > 1))
        if rows * self.layouts[name].row_words > self.context.chunk:
            return 1
        # A residual must outlast the pipeline that it bypasses, and a transfer may find the port
        # busy with weights.
        return 1 + (self.uses[name] > 1) + (name in self.entering or name in self.leaving)

    def overwrites(self, bands: Sequence[Band]) -> dict[str, str]:
        """Results that can take the place of an input, if that is whole on chip."""
        return {
            name: source
            for name in bands[0].made
            if (source := self.context.overwrites.get(name)) in self.entering
            and name not in (*self.entering, *self.threaded)
            and all(
                later.oldest.get(source, band.made[name].stop) >= band.made[name].stop
                for band, later in pairwise(bands)
            )
        }

    @cached_property
    def sliced(self) -> set[str]:
        """Values that, unless they are kept whole on chip, pass through it tile by tile."""
        if self.tiling.style is Style.RINGS:
            return set()
        names = self.threaded | {name for name in self.leaving if name not in self.uses}
        for step in self.steps:
            for name in step.inputs:
                narrow = (step.name, name) in self.context.narrow
                streamed = self.tiling.style.streams
                if name in self.entering and self.uses[name] == 1 and (narrow or streamed):
                    names.add(name)
        return names

    def copies(self, words: int) -> int:
        """How many slices of this size take turns in a buffer."""
        return (
            1 if self.tiling.lean else 2 if self.tiling.tight or words > self.context.chunk else 3
        )
