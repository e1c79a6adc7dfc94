"""Splitting a long sum over several commands, which hand it on in the accumulators."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from compiler.lowering.layout import Runs, cut, cut_evenly
from compiler.lowering.pointwise import CHANNEL_WORDS, ConvStep
from compiler.lowering.step import Step
from compiler.lowering.window import MAX_KERNEL


class PartialSum(ConvStep):
    """Some kernel positions and source blocks of a convolution, for one target block at a time."""

    def __init__(self, whole: ConvStep, columns: range, terms: tuple[range, ...]) -> None:
        vars(self).update(vars(whole))
        kernel_rows, kernel_columns, self.source_blocks = terms
        self.columns = columns
        window, depth, lanes = whole.window, len(whole.source_blocks), whole.core.lanes
        self.window = replace(
            window,
            kernel_rows=len(kernel_rows),
            kernel_columns=len(kernel_columns),
            top=window.top - kernel_rows.start,
            left=window.left - kernel_columns.start,
        )
        self.opens = not any(span.start for span in terms)
        stops = tuple(span.stop for span in terms)
        self.closes = stops == (window.kernel_rows, window.kernel_columns, depth)
        position = kernel_rows.start * window.kernel_columns + kernel_columns.start
        self.share = Runs(
            start=CHANNEL_WORDS + (position * depth + self.source_blocks.start) * lanes,
            words=len(self.source_blocks) * lanes,
            runs=len(kernel_rows) * len(kernel_columns),
            stride=depth * lanes,
        )

    def constant_runs(self, blocks: range) -> tuple[Runs, ...]:
        start = blocks.start * self.block_words
        share = self.share._replace(start=start + self.share.start)
        return (Runs(start, CHANNEL_WORDS), share) if self.opens else (share,)


class Splitter:
    """Finds the parts of steps, and remembers them, since the planner asks again and again."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: dict[tuple[Step, int, bool], list[Step]] = {}

    def parts(self, step: Step, rows: int, *, streamed: bool) -> Sequence[Step]:
        """Steps that make a tile of ``rows`` rows between them; none if that cannot be done.

        Each reads about ``limit`` words of weights and, if ``streamed``, no more of its input.
        """
        if type(step) is not ConvStep:
            return [] if streamed else [step]
        window, lanes = step.window, step.core.lanes
        oversize = max(window.kernel_rows, window.kernel_columns) > MAX_KERNEL
        if rows > 1 and rows * len(step.columns) > step.core.accumulator_pixels:
            return [] if oversize or streamed else [step]
        if step.block_words <= self._limit * 3 // 2 and not (oversize or streamed):
            return [step]
        height = (rows - 1) * window.stride + window.kernel_rows
        source_words = height * window.source.columns if streamed else 0
        words = max(window.kernel_rows * window.kernel_columns * lanes, source_words)
        by_rows = oversize or words > 2 * self._limit
        key = (step, max(self._limit // words, 1), by_rows)
        if key not in self._parts:
            self._parts[key] = _split(step, key[1], by_rows)
        return self._parts[key]


def _split(step: ConvStep, depth: int, by_rows: bool) -> list[Step]:
    # A part's weights are evenly spaced only if it has one kernel row or whole ones.
    terms = product(
        cut_evenly(range(step.window.kernel_rows), 1 if by_rows else MAX_KERNEL),
        cut_evenly(range(step.window.kernel_columns), MAX_KERNEL),
        cut_evenly(step.source_blocks, depth),
    )
    pieces = product(cut(step.columns, step.core.accumulator_pixels), terms)
    return [PartialSum(step, *piece) for piece in pieces]
