"""How much of each spilled value the planner expects to stay on chip all the same."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from compiler.schedule.context import Context
from compiler.schedule.group import Group
from rtl.isa.header import Engine

COPY_CYCLES = 3
"""For a word that the table engine parks or fetches, with its share of the command's."""
LEAST_PAGE = 64
"""Words in a row. A shorter one costs more to copy than to load."""
LONGEST_WAIT = 16
"""In steps. Over longer, the room does more good by holding weights that were loaded early."""
PAGES_IN_FLIGHT = 4
"""Bands from when a page is read until it can be written again."""


class Parking(NamedTuple):
    """All are in words."""

    during: Mapping[str, int] = {}
    after: Mapping[str, int] = {}
    taken: int = 0
    """The most that is parked at once."""
    evicted: int = 0
    """What earlier groups parked, and must store after all."""


NO_PARKING = Parking()


def parkable(context: Context) -> set[str]:
    network = context.network
    if Engine.TABLE not in network.core.engines or context.port.word_cycles <= COPY_CYCLES:
        return set()
    return {
        step.name
        for index, step in enumerate(network.steps)
        if step.name not in network.outputs
        and step.result.row_words >= LEAST_PAGE
        and network.readers[step.name][-1] - index <= LONGEST_WAIT
    }


def park(
    group: Group, before: Mapping[str, int], made: Iterable[str], held: frozenset[str], free: int
) -> Parking:
    """Share out the group's ``free`` words: first to what was parked before, then to ``made``."""
    readers, during, left = group.context.network.readers, {}, free
    for name, words in before.items():
        during[name] = min(words, left)
        left -= during[name]
    taken = free - left
    after = {}
    for name, words in during.items():
        if readers[name][-1] >= group.span.stop and name not in held:
            after[name] = words
        elif name in held or (group.band_count == 1 and name not in group.sliced):
            # It is fetched whole before any work starts.
            left += words
        else:
            left += int(words * max(1 - PAGES_IN_FLIGHT / group.band_count, 0))
    for name in made:
        layout = group.layouts[name]
        during[name] = after[name] = min(left - left % layout.row_words, layout.words)
        left -= after[name]
    return Parking(during, after, max(taken, free - left), sum(before.values()) - taken)
