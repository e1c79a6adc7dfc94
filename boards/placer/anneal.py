"""Detailed placement: simulated annealing, by short moves and swaps."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from boards.placer.netlist import RAM_WRITER, SLOTS
from boards.placer.slots import Layout, mark, settle
from boards.placer.wires import Springs

SQUEEZE = 3.0
"""Times the square of a tile's load, what it costs to fill it: pins need room to be reached."""
MOST_DISPLACED = 24
TRIES = 24


class _Ties(NamedTuple):
    """Each spring as seen from both of its ends, in the order of the groups."""

    start: np.ndarray
    """Each group's first tie, and then the number of ties."""
    other: np.ndarray
    offset: np.ndarray
    weight: np.ndarray


def sweep(layout: Layout, pulls: Springs, area: np.ndarray, temperature: float, seed: int) -> None:
    """Try to move each group in the fabric a few times."""
    owner = np.concatenate([pulls.first, pulls.second])
    order = np.argsort(owner, kind="stable")
    ties = _Ties(
        np.searchsorted(owner[order], np.arange(len(layout.place) + 1)),
        np.concatenate([pulls.second, pulls.first])[order],
        np.concatenate([pulls.offset, -pulls.offset])[order],
        np.tile(pulls.weight, 2)[order],
    )
    _sweep(layout, ties, area * np.sqrt(SQUEEZE), temperature, seed)


@njit
def _sweep(layout: Layout, ties: _Ties, area: np.ndarray, temperature: float, seed: int) -> None:
    np.random.seed(seed)
    place, (width, height) = layout.place, layout.occupant.shape[:2]
    load = np.zeros((width, height))
    movable: Any = np.flatnonzero(layout.groups.in_fabric)
    for group in movable:
        _weigh(layout, load, area, group, 1.0)
    moved = np.empty(MOST_DISPLACED + 1, dtype=np.int32)
    before = np.empty((len(moved), 3), dtype=np.int64)
    for group in movable.repeat(TRIES):
        dx, dy = round(np.random.normal(0, 1.4)), round(np.random.normal(0, 1.4))
        count = _displaced(layout, group, dx, dy, moved) if dx or dy else 0
        if count == 0:
            continue
        cost = 0.0
        for n in range(count):
            before[n] = place[moved[n], 0], place[moved[n], 1], place[moved[n], 2]
            way = 1 if n == 0 else -1
            cost += _shift(layout, ties, load, area, moved[n], way * dx, way * dy)
        if cost < -temperature * np.log(np.random.random()) and _take(layout, moved, before, count):
            continue
        for n in range(count):
            _weigh(layout, load, area, moved[n], -1.0)
            place[moved[n]] = before[n, 0], before[n, 1], before[n, 2]
            _weigh(layout, load, area, moved[n], 1.0)


@njit(inline="always")
def _displaced(layout: Layout, group: int, dx: int, dy: int, moved: np.ndarray) -> int:
    """List the group, then those in its way, which will go the other way. 0 if that cannot be."""
    cells, groups, place = layout.cells, layout.groups, layout.place
    width, height = layout.occupant.shape[:2]
    slot = 0 if groups.rigid[group] else np.random.randint(SLOTS)
    moved[0], count = group, 1
    for cell in range(groups.start[group], groups.start[group + 1]):
        x, y = place[group, 0] + dx + cells.column[cell], place[group, 1] + dy
        if not (0 <= x < width and 0 <= y < height):
            count = 0
        elif count and cells.kind[cell] != RAM_WRITER:
            occupant = layout.occupant[x, y, cells.kind[cell], slot + cells.slot[cell]]
            other = cells.group[occupant] if occupant >= 0 else group
            listed = False
            for n in range(count):
                listed |= moved[n] == other
            if not listed:
                last = place[other, 0] - dx + cells.column[groups.start[other + 1] - 1]
                outweighed = groups.rigid[other] and not groups.rigid[group]
                if outweighed or count == len(moved) or place[other, 0] < dx or last >= width:
                    count = 0
                else:
                    moved[count] = other
                    count += 1
    return count


@njit(inline="always")
def _shift(
    layout: Layout, ties: _Ties, load: np.ndarray, area: np.ndarray, group: int, dx: int, dy: int
) -> float:
    """Change a group's position, but not yet its slots. Returns the change in cost."""
    place, cost = layout.place, 0.0
    for n in range(ties.start[group], ties.start[group + 1]):
        x = place[group, 0] + ties.offset[n] - place[ties.other[n], 0]
        y = place[group, 1] - place[ties.other[n], 1]
        cost += ties.weight[n] * (abs(x + dx) - abs(x) + abs(y + dy) - abs(y))
    cost += _weigh(layout, load, area, group, -1.0)
    place[group, 0] += dx
    place[group, 1] += dy
    return cost + _weigh(layout, load, area, group, 1.0)


@njit(inline="always")
def _weigh(layout: Layout, load: np.ndarray, area: np.ndarray, group: int, sign: float) -> float:
    cost = 0.0
    for cell in range(layout.groups.start[group], layout.groups.start[group + 1]):
        tile = layout.place[group, 0] + layout.cells.column[cell], layout.place[group, 1]
        cost += sign * area[cell] * (2 * load[tile] + sign * area[cell])
        load[tile] += sign * area[cell]
    return cost


@njit
def _take(layout: Layout, moved: np.ndarray, before: np.ndarray, count: int) -> bool:
    """Move the groups' slots to their new positions, unless one of them does not fit."""
    _mark_at(layout, moved, before, count, False)
    settled = 0
    while settled < count:
        group = moved[settled]
        if not settle(layout, group, layout.place[group, 0], layout.place[group, 1]):
            for n in range(settled):
                mark(layout, moved[n], False)
            _mark_at(layout, moved, before, count, True)
            return False
        settled += 1
    return True


@njit(inline="always")
def _mark_at(
    layout: Layout, groups: np.ndarray, places: np.ndarray, count: int, present: bool
) -> None:
    place = layout.place
    for n in range(count):
        group = groups[n]
        now = place[group, 0], place[group, 1], place[group, 2]
        place[group] = places[n, 0], places[n, 1], places[n, 2]
        mark(layout, group, present)
        place[group] = now
