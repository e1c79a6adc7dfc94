"""The price of running one more group, given what the groups before it left on chip."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from compiler.schedule.context import Context
from compiler.schedule.group import Group
from compiler.schedule.options import Option
from compiler.schedule.parking import COPY_CYCLES, NO_PARKING, park, parkable
from rtl.isa.header import Engine

LEAD_WORTH = 0.6
"""How much of the time spent loading weights early is later won back, on average."""
SPARE_PORT = 0.8
"""The share of a step's time in which the port could load weights."""
TRAFFIC_WORTH = 0.05
"""Hidden traffic is not quite free."""
DEBT_WORTH = 0.6
"""How much of the time to load a spilled value again is not hidden, on average."""
EVICTION_WORTH = 0.5
"""Likewise of storing parked rows after all, which the group that made them will really do."""


class Choice(NamedTuple):
    option: Option
    kept: frozenset[str]
    """The values that are whole on chip while the group runs."""
    fetched: frozenset[str]
    """Those of them that it must bring there first."""
    words: int
    parked: Mapping[str, int]
    """Words of spilled values that are on chip all the same."""

    @property
    def group(self) -> Group:
        return self.option.group

    @property
    def loaded(self) -> set[str]:
        """The values that it does not find on chip."""
        return set(self.group.entering) - (self.kept - self.fetched)


class Route(NamedTuple):
    rank: float = 0
    """The cycles, with a guess at how the state that the route ends in will add to them."""
    cycles: float = 0
    lead: float = 0
    """Cycles of the port that were free to load later groups' weights."""
    parked: Mapping[str, int] = {}
    choice: Choice | None = None
    before: "Route | None" = None


class Keeping(NamedTuple):
    """What follows from the values kept before and after a group, whatever its tiling."""

    held: frozenset[str]
    fetched: frozenset[str]
    words: int
    """Those of the held values."""
    traffic: float
    """To store the values that were kept until now."""
    debt: float
    """What loading the spilled values again will cost."""
    parking: Sequence[str]
    """The group's results of which rows are to be parked."""
    parks: bool
    """Whether any rows are parked afterwards."""
    floor: float
    """The least rank that a route can have afterwards, less the group's work."""


class Pricer:
    def __init__(self, context: Context) -> None:
        self._context, self._word_cycles = context, context.port.word_cycles
        self._useful_leads = _useful_leads(context)
        self._live_words = _live_words(context)
        self._parkable = parkable(context)

    def keepings(
        self, route: Route, group: Group, kept: frozenset[str], onward: frozenset[str]
    ) -> Iterator[Keeping]:
        """Without parking the group's results, and then with, if it spills any that could be."""
        words, readers = self._context.whole_words, self._context.network.readers
        held, stop, worth = kept | onward, group.span.stop, DEBT_WORTH * self._word_cycles
        dropped = sum(words[name] for name in kept - onward if readers[name][-1] >= stop)
        debt = worth * (self._live_words[stop] - sum(words[name] for name in onward))
        fetched = onward.intersection(route.parked)
        common = held, fetched, sum(words[name] for name in held), dropped * self._word_cycles, debt
        parked = sum(
            count
            for name, count in route.parked.items()
            if readers[name][-1] >= stop and name not in held
        )
        floor = route.cycles + debt - worth * parked - LEAD_WORTH * self._useful_leads[stop]
        yield Keeping(*common, (), parked > 0, floor)
        if names := [n for n in group.leaving if n in self._parkable and n not in held]:
            most = min(sum(words[name] for name in names), self._context.capacity)
            yield Keeping(*common, names, True, floor - worth * most)

    def follow(self, route: Route, option: Option, keeping: Keeping) -> Route | None:
        """None if the group does not fit beside the held values."""
        group, cost, resident, _ = option
        word_cycles, held, tiling = self._word_cycles, keeping.held, group.tiling
        words = keeping.words + option.words_beside(held)
        free = group.room - words
        if free < 0:
            return None
        parking = NO_PARKING
        if route.parked or keeping.parking:
            parking = park(group, route.parked, keeping.parking, held, free)
            free -= parking.taken
        moved = copied = 0.0
        for name, passage in cost.passages.items():
            if name in parking.during:
                copied += passage.port * parking.during[name] / group.layouts[name].words
            if name not in held or name in keeping.fetched:
                moved += passage.port
        moved -= copied
        compute = max(cost.compute, copied * COPY_CYCLES / word_cycles)

        ahead = option.constant_words + (free if resident or not tiling.tight else 0)
        early = min(route.lead, cost.weights, ahead * word_cycles)
        weights = cost.weights if resident else cost.reloaded
        traffic = keeping.traffic + moved + cost.instructions + weights - early
        # The first band can go no faster than its weights arrive.
        start = max(cost.weights - early - compute / group.band_count, 0)
        cycles = max(start + compute, traffic)
        cramped = tiling.lean and free < cost.chunk_words
        cycles += min(compute, traffic if cramped else moved) / cost.stages
        room = (free + (0 if resident else cost.chunk_words / 2)) * word_cycles
        lead = min(route.lead - early + cycles - traffic, room, self._useful_leads[group.span.stop])
        cycles += TRAFFIC_WORTH * (traffic + early + copied / 2)
        cycles += EVICTION_WORTH * parking.evicted * word_cycles
        total = route.cycles + cycles
        debt = keeping.debt - DEBT_WORTH * word_cycles * sum(parking.after.values())
        choice = Choice(option, held, keeping.fetched, words, parking.during)
        return Route(total + debt - LEAD_WORTH * lead, total, lead, parking.after, choice, route)


def _live_words(context: Context) -> list[int]:
    """Before each step, the words of the values that were made and are still to be read."""
    network = context.network
    changes = [0] * (len(network.steps) + 1)
    for index, step in enumerate(network.steps):
        last = max(network.readers[step.name], default=index)
        changes[index + 1] += context.whole_words[step.name]
        changes[last + 1] -= context.whole_words[step.name]
    return list(accumulate(changes))


def _useful_leads(context: Context) -> list[float]:
    """Before each step, the most that loading weights early could save."""
    leads, word_cycles = [0.0], context.port.word_cycles
    for step in reversed(context.network.steps):
        loading = step.constant_words * word_cycles
        busy = 0 if step.engine is Engine.DEPTHWISE else step.cycles(step.result.whole)
        wanted = max(leads[-1] + loading - busy * SPARE_PORT, loading)
        leads.append(min(wanted, context.capacity * word_cycles))
    return leads[::-1]
