"""Cutting the steps into groups, and choosing which values stay on chip between them.

This is a shortest path. A node is a position in the steps with the set of values on chip there.
"""

from collections.abc import Iterator
from typing import NamedTuple

from compiler.errors import UserError
from compiler.lowering.layout import ceil_div
from compiler.schedule.cost import Cost, estimate
from compiler.schedule.group import Context, Group, Style, Tiling
from rtl.isa.header import Engine

LONGEST_GROUP = 12
BAND_COUNTS = (1, 2, 3, 4, 5, 7, 10)
BAND_HEIGHTS = (1, 2, 3, 4, 6, 8, 12)
ROUTES_PER_POSITION = 3
LEAD_WORTH = 0.6
"""How much of the time spent loading weights early is later won back, on average."""
SPARE_PORT = 0.8
"""The share of a step's time in which the port could load weights."""
TRAFFIC_WORTH = 0.05
"""Hidden traffic is not quite free."""


class Option(NamedTuple):
    group: Group
    cost: Cost
    compute: float
    resident: bool
    """Whether weights stay on chip from band to band."""
    words: int


class Choice(NamedTuple):
    group: Group
    resident: bool
    kept: frozenset[str]
    """The values that are whole on chip while the group runs."""
    words: int


class Route(NamedTuple):
    rank: float
    cycles: float
    lead: float
    """Cycles of the port that were free to load later groups' weights."""
    choice: Choice | None
    before: "Route | None"


def _useful_leads(context: Context) -> list[float]:
    """Before each step, the most that loading weights early could save."""
    leads, word_cycles = [0.0], context.port.word_cycles
    for step in reversed(context.network.steps):
        loading = step.constant_words * word_cycles
        busy = 0 if step.engine is Engine.DEPTHWISE else step.cycles(step.result.whole)
        wanted = max(leads[-1] + loading - busy * SPARE_PORT, loading)
        leads.append(min(wanted, context.capacity * word_cycles))
    return leads[::-1]


class Partitioner:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._network = context.network
        self._options: dict[range, list[Option]] = {}
        self._words = {
            name: context.words(name, layout.rows, layout.blocks)
            for name, layout in self._network.layouts.items()
        }
        self._useful_leads = _useful_leads(context)
        self._budgets: dict[tuple[range, Tiling, bool], int] = {}

    def reject(self, choice: Choice) -> None:
        """Note that a choice did not fit after all."""
        self._budgets[choice.group.span, choice.group.tiling, choice.resident] = choice.words - 1

    def best(self) -> list[Choice]:
        steps = self._network.steps
        routes: list[dict[frozenset[str], Route]] = [{} for _ in range(len(steps) + 1)]
        routes[0][frozenset()] = Route(0, 0, 0, None, None)
        for start, step in enumerate(steps):
            ranked = sorted(routes[start].items(), key=lambda item: item[1].rank)
            # The route with nothing on chip is the one that can always go on.
            ranked = [r for n, r in enumerate(ranked) if n < ROUTES_PER_POSITION or not r[0]]
            for span in self._spans(start):
                for kept, route in ranked:
                    self._extend(route, kept, span, routes[span.stop])
            if not any(routes[start + 1 :]):
                raise UserError(f"{step.name}: too large for this board's on-chip memory")
        choices, end = [], routes[-1][frozenset()]
        while end.choice and end.before:
            choices.append(end.choice)
            end = end.before
        return choices[::-1]

    def _spans(self, start: int) -> Iterator[range]:
        """Groups are parts of one chain, or whole chains."""
        follows, taps = [*self._context.follows, False], [*self._context.taps, False]
        crossed = False
        for stop in range(start + 1, min(start + LONGEST_GROUP, len(follows) - 1) + 1):
            span = range(start, stop)
            if not (crossed and follows[stop]):
                if not self._has_options(span, crossed):
                    return
                yield span
            if taps[stop]:
                if not crossed and self._has_options(range(start, stop + 1), False):
                    yield range(start, stop + 1)
                return
            if not follows[stop]:
                if follows[start]:
                    return
                crossed = True

    def _has_options(self, span: range, several_chains: bool) -> bool:
        if span not in self._options:
            self._options[span] = self._find_options(span, several_chains)
        return bool(self._options[span])

    def _find_options(self, span: range, several_chains: bool) -> list[Option]:
        steps = self._network.steps[span.start : span.stop]
        rows = self._context.tallest(span)
        heights = {rows}
        if all(step.splits_rows for step in steps):
            heights |= {ceil_div(rows, count) for count in BAND_COUNTS}
            heights |= {ceil_div(rows, ceil_div(rows, height)) for height in BAND_HEIGHTS}
        if several_chains:
            # With one band, chains gain nothing from being in one group.
            heights.remove(rows)
        kinds = [(Style.RINGS, False), (Style.SLICES, False)]
        if len(span) == 1:
            kinds.append((Style.STREAMED, False))
            kinds += [(style, True) for style, _ in kinds]
            if steps[0].constant_words > self._context.capacity < steps[0].sources[0].words:
                kinds.append((Style.CARRIED, False))
        options = []
        for style, lean in kinds:
            for height in sorted(heights):
                group = Group(self._context, span, Tiling(height, style, lean))
                fitting = list(self._fitting(group))
                # Sums need no carrying in a short band, but taller ones may still fit.
                if not fitting and style is not Style.CARRIED:
                    break
                options += fitting
        return options

    def _fitting(self, group: Group) -> Iterator[Option]:
        cost = estimate(group)
        if cost is None:
            return
        room = self._context.room(group.span)
        room -= sum(passage.words for passage in cost.passages.values())
        streamed = cost.words + cost.streamed_words + cost.chunk_words
        if streamed <= room:
            yield Option(group, cost, cost.compute, False, streamed)
        resident = cost.words + cost.resident_words
        if resident <= room and cost.reloaded > cost.weights:
            yield Option(group, cost, cost.compute, True, resident)

    def _extend(
        self, route: Route, kept: frozenset[str], span: range, ends: dict[frozenset[str], Route]
    ) -> None:
        readers, port = self._network.readers, self._context.port
        options = self._options[span]
        leaving = options[0].group.leaving
        later = {n: next((i for i in readers[n] if i >= span.stop), 0) for n in (*kept, *leaving)}
        live = sorted((name for name in later if later[name]), key=lambda n: (later[n], n))
        for count in range(len(live) + 1):
            onward = frozenset(live[:count])
            held = kept | onward
            held_words = sum(self._words[name] for name in held)
            if held_words > self._context.capacity:
                break
            spilled = sum(self._words[name] for name in live[count:] if name in kept)
            for option in options:
                new = self._follow(route, option, held, held_words, spilled * port.word_cycles)
                if new and (onward not in ends or new.rank < ends[onward].rank):
                    ends[onward] = new

    def _follow(
        self, route: Route, option: Option, held: frozenset[str], words: int, traffic: float
    ) -> Route | None:
        group, cost, compute, resident, own_words = option
        words += own_words
        moved = 0.0
        for name, passage in cost.passages.items():
            if name not in held:
                words += passage.words
                moved += passage.port
        free = self._context.room(group.span) - words
        if free < 0 or words > self._budgets.get((group.span, group.tiling, resident), words):
            return None
        word_cycles = self._context.port.word_cycles
        weights = cost.weights if resident else cost.reloaded
        early = min(route.lead, cost.weights)
        traffic += moved + cost.instructions + weights - early
        # The first band can go no faster than its weights arrive.
        start = max(cost.weights - early - compute / group.band_count, 0)
        cycles = max(start + compute, traffic)
        cramped = group.tiling.lean and free < cost.chunk_words
        cycles += min(compute, traffic if cramped else moved) / cost.stages
        room = (free + (0 if resident else cost.chunk_words / 2)) * word_cycles
        lead = min(route.lead - early + cycles - traffic, room, self._useful_leads[group.span.stop])
        total = route.cycles + cycles + TRAFFIC_WORTH * (traffic + early)
        return Route(
            total - LEAD_WORTH * lead, total, lead, Choice(group, resident, held, words), route
        )
