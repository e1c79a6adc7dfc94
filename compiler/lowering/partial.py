"""Splitting a long sum over several commands, which hand it on in the accumulators."""

from collections.abc import Sequence
from functools import cache
from itertools import product

from compiler.lowering.carrying import SUM_BYTES
from compiler.lowering.layout import Runs, cut, cut_evenly
from compiler.lowering.paired import PairedStep
from compiler.lowering.pointwise import ConvStep
from compiler.lowering.step import Step
from compiler.lowering.window import MAX_KERNEL

CARRIED_DEPTH = 3
"""Sums that are set aside after each part take parts this much longer, to be moved less often."""


class PartialSum(ConvStep):
    """Some kernel positions and source blocks of a convolution. A tile must be one command."""

    def __init__(self, whole: ConvStep, columns: range, terms: tuple[range, ...]) -> None:
        vars(self).update(vars(whole))
        self._whole, self.columns = whole, columns
        kernel_rows, kernel_columns, blocks = terms
        window, depth, lanes = whole.window, len(whole.source_blocks), whole.core.lanes
        self.window = window.part(kernel_rows, kernel_columns)
        self.source_blocks = whole.source_blocks[blocks.start : blocks.stop]
        self.opens = not any(span.start for span in terms)
        stops = tuple(span.stop for span in terms)
        self.closes = stops == (window.rows.kernel, window.columns.kernel, depth)
        position = kernel_rows.start * window.columns.kernel + kernel_columns.start
        together = whole.tiles_together
        self._share = Runs(
            start=(position * depth + blocks.start * together) * lanes,
            words=len(blocks) * together * lanes,
            runs=len(kernel_rows) * len(kernel_columns) // together,
            stride=depth * together * lanes,
        )

    def constant_runs(self, blocks: range) -> tuple[Runs, ...]:
        whole, header = self._whole, self.header_words
        if not header and self._share.runs == 1:
            start = whole.knot_words + blocks.start * whole.block_words + whole.header_words
            share = self._share
            return (Runs(start + share.start, share.words, len(blocks), whole.block_words),)
        runs = [Runs(0, self.knot_words)]
        for block in blocks:
            tiles = whole.knot_words + block * whole.block_words + whole.header_words
            runs.append(Runs(tiles - header, header))
            runs.append(self._share._replace(start=tiles + self._share.start))
        return tuple(run for run in runs if run.words)


class PartialPairs(PartialSum, PairedStep):
    """The same of a convolution that is run in pairs of columns."""


def can_carry(step: Step) -> bool:
    """Whether a row is one command, whose sums lie in the accumulators as its pixels do."""
    return step.result.columns <= step.core.accumulator_pixels and not isinstance(step, PairedStep)


def can_fold(step: Step) -> bool:
    """Whether the accumulators hold all its sums, and each source block is one tile for each."""
    if type(step) is not ConvStep or step.window.taps > 1:
        return False
    return step.result.blocks == step.result.words <= step.core.accumulator_pixels


class Splitter:
    """Finds the parts of steps, and remembers them, since the planner asks again and again."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._split = cache(_split)

    def parts(self, step: Step, rows: int, *, streamed: bool, carried: bool) -> Sequence[Step]:
        """Steps that make a tile of ``rows`` rows between them; none if that cannot be done.

        Each reads about ``limit`` words of weights and, if ``streamed``, no more of its input, or a
        few times as much if its sums are ``carried``.
        """
        if not (isinstance(step, ConvStep) and step.splits_sums):
            return [] if streamed else [step]
        window, lanes = step.window, step.core.lanes
        oversize = window.is_oversize
        if rows > 1 and rows * len(step.columns) > step.core.accumulator_pixels:
            return [] if oversize or streamed else [step]
        if step.block_words <= self._limit * 3 // 2 and not (oversize or streamed):
            return [step]
        height = len(window.rows.under(range(rows)))
        source_words = height * window.columns.cells if streamed else 0
        words = max(window.taps * lanes, source_words // (CARRIED_DEPTH if carried else 1))
        by_rows = oversize or words > 2 * self._limit
        return self._split(step, max(self._limit // words, 1), by_rows)

    def folded(self, step: Step, words: int) -> Sequence[Step]:
        """Parts of a layer that ``can_fold``, each with about this many words of weights."""
        return self._split(step, max(words // (step.result.blocks * step.core.lanes), 1), False)

    def width(self, parts: Sequence[Step], rows: int) -> int:
        """How many target blocks can share one reading of a streamed input."""
        part = parts[0]
        assert isinstance(part, ConvStep)
        room = part.core.accumulator_pixels // (rows * len(part.columns))
        return max(min(room, 2 * self._limit // (part.tiles * part.core.lanes)), 1)

    def carried_width(self, parts: Sequence[Step], rows: int, words: int) -> int:
        """The same, if this many words hold their sums."""
        blocks, pixels = parts[0].result.blocks, rows * parts[0].result.columns
        most = max(words // (SUM_BYTES * pixels), 1)
        return len(cut_evenly(range(blocks), most)[-1])


def _split(step: ConvStep, depth: int, by_rows: bool) -> list[Step]:
    # A part's weights are evenly spaced only if it has one kernel row or whole ones.
    terms = product(
        cut_evenly(range(step.window.rows.kernel), 1 if by_rows else MAX_KERNEL),
        cut_evenly(range(step.window.columns.kernel), MAX_KERNEL),
        cut_evenly(range(len(step.source_blocks)), depth),
    )
    pieces = product(cut(step.columns, step.core.accumulator_pixels), terms)
    kind = PartialPairs if isinstance(step, PairedStep) else PartialSum
    return [kind(step, *piece) for piece in pieces]
