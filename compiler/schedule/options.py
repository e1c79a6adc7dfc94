"""The tilings worth trying for a span of steps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compiler.lowering.layout import ceil_div
from compiler.schedule.context import Context
from compiler.schedule.cost import Cost, estimate
from compiler.schedule.group import Group
from compiler.schedule.sharing import shared
from compiler.schedule.tiling import Buffering, Style, Tiling

BAND_COUNTS = (1, 2, 3, 4, 5, 7, 10)
BAND_HEIGHTS = (1, 2, 3, 4, 6, 8, 12)


class Option(NamedTuple):
    group: Group
    cost: Cost
    resident: bool
    """Whether weights stay on chip from band to band."""
    words: int
    """All but those of the values that enter and leave."""

    @property
    def constant_words(self) -> int:
        return self.words - self.cost.words

    def words_beside(self, held: frozenset[str]) -> int:
        """What the group adds to these values, which are whole on chip."""
        cost, words = self.cost, self.words
        for name, passage in cost.passages.items():
            if name not in held:
                words += passage.words
        for name, source in cost.overwrites.items():
            if source in held and name in held:
                words -= self.group.context.whole_words[name]
            elif source in held:
                words -= cost.passages[name].words if name in cost.passages else cost.inner[name]
        return words


def options_of(context: Context, span: range, *, several_chains: bool) -> list[Option]:
    """Those that fit an empty scratchpad, with the least work first."""
    rows = context.tallest(span)
    heights = {rows}
    if all(step.splits_rows for step in context.network.steps[span.start : span.stop]):
        heights |= {ceil_div(rows, count) for count in BAND_COUNTS}
        heights |= {ceil_div(rows, ceil_div(rows, height)) for height in BAND_HEIGHTS}
    if several_chains:
        # With one band, chains gain nothing from being in one group.
        heights.remove(rows)
    options = []
    for style, buffering, tried in _kinds(context, span, sorted(heights)):
        for height in tried:
            fitting = list(_fitting(Group(context, span, Tiling(height, style, buffering))))
            # Sums need no carrying in a short band, but taller ones may still fit.
            if not fitting and style is not Style.CARRIED:
                break
            options += fitting
    return sorted(options, key=lambda option: option.cost.compute)


def _kinds(
    context: Context, span: range, heights: Sequence[int]
) -> Iterator[tuple[Style, Buffering, Sequence[int]]]:
    steps = context.network.steps[span.start : span.stop]
    inner, alone = span[1:], len(span) == 1
    threads = any(context.follows[index] or context.taps[index] for index in inner)
    narrow = any((step.name, name) in context.narrow for step in steps for name in step.inputs)
    styles = [Style.RINGS] * (alone or not context.folds[span[-1]])
    styles += [Style.SLICES] * (alone or threads or narrow) + [Style.STREAMED] * alone
    names = (name for step in steps for name in (step.name, *step.inputs))
    large = max(context.whole_words[name] for name in names) > context.capacity // 3
    for style in styles:
        yield style, Buffering.ROOMY, heights
        if large and not style.streams:
            tallest = heights[1:][-2:] if style is Style.SLICES else []
            yield style, Buffering.TIGHT, [*heights[:1], *tallest]
        if alone:
            yield style, Buffering.LEAN, heights
    if alone and steps[0].constant_words > context.capacity < steps[0].sources[0].words:
        yield Style.CARRIED, Buffering.ROOMY, heights
        yield Style.CARRIED, Buffering.TIGHT, heights


def _fitting(group: Group) -> Iterator[Option]:
    cost = estimate(group)
    if cost is None:
        return
    yield from _loadings(group, cost)
    if balanced := shared(group, cost):
        yield from _loadings(group, balanced)


def _loadings(group: Group, cost: Cost) -> Iterator[Option]:
    room = group.room - sum(passage.words for passage in cost.passages.values())
    streamed = cost.words + cost.streamed_words + cost.chunk_words
    if streamed <= room:
        yield Option(group, cost, False, streamed)
    resident = cost.words + cost.resident_words
    if resident <= room and cost.reloaded > cost.weights:
        yield Option(group, cost, True, resident)
