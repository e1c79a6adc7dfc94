"""The wires that a placement will need: what pulls cells together, and where it gets crowded."""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.ndimage import gaussian_filter

from boards.placer.netlist import Arcs, Netlist


class Springs(NamedTuple):
    """Each costs its weight for every tile between two groups, the first moved by ``offset``."""

    first: np.ndarray
    second: np.ndarray
    offset: np.ndarray
    weight: np.ndarray


def springs(netlist: Netlist, *sets: tuple[np.ndarray, np.ndarray]) -> Springs:
    """Each set gives, for every arc, a cell to tie its sink to and a weight."""
    cells = netlist.cells
    first, weight = (np.concatenate(part) for part in zip(*sets, strict=True))
    second = np.tile(netlist.arcs.sink, len(sets))
    matters = (cells.group[first] != cells.group[second]) & (weight > 0.02)
    first, second = first[matters], second[matters]
    offset = cells.column[first] - cells.column[second]
    return Springs(cells.group[first], cells.group[second], offset, weight[matters])


@njit
def branches(arcs: Arcs, at: np.ndarray) -> np.ndarray:
    """The cell that each arc branches from, if every net is a minimum spanning tree (Prim's)."""
    parent, gap = arcs.driver.copy(), np.full(len(arcs.net), np.inf)
    waiting, x, y = np.arange(len(gap)), at[arcs.sink, 0], at[arcs.sink, 1]
    end, joined = 0, 0
    for start in range(len(gap)):
        if start == end:
            joined = arcs.driver[start]
            while end < len(gap) and arcs.net[end] == arcs.net[start]:
                end += 1
        nearest, least = start, np.inf
        for place in range(start, end):
            arc = waiting[place]
            tiles = abs(x[arc] - at[joined, 0]) + abs(y[arc] - at[joined, 1])
            if tiles < gap[arc]:
                gap[arc], parent[arc] = tiles, joined
            if gap[arc] < least:
                nearest, least = place, gap[arc]
        waiting[start], waiting[nearest] = waiting[nearest], waiting[start]
        joined = arcs.sink[waiting[start]]
    return parent


def crowding(start: np.ndarray, end: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """Wires across each tile, horizontal and vertical, if each may lie anywhere in its box."""
    return gaussian_filter(_box_sums(start, end, *tiles.shape), (0, 1.5, 1.5))


@njit
def _box_sums(start: np.ndarray, end: np.ndarray, width: int, height: int) -> np.ndarray:
    sums = np.zeros((2, width + 1, height + 1))
    for n in range(len(start)):
        x0, x1 = min(start[n, 0], end[n, 0]), max(start[n, 0], end[n, 0])
        y0, y1 = min(start[n, 1], end[n, 1]), max(start[n, 1], end[n, 1])
        left, right = min(round(x0), width - 1), min(round(x1) + 1, width)
        top, bottom = min(round(y0), height - 1), min(round(y1) + 1, height)
        for axis, length in enumerate((x1 - x0, y1 - y0)):
            # Even the shortest wire takes a track to leave its tile by.
            each = (length + 0.5) / ((right - left) * (bottom - top))
            sums[axis, left, top] += each
            sums[axis, right, top] -= each
            sums[axis, left, bottom] -= each
            sums[axis, right, bottom] += each
    for x in range(width):
        sums[:, x + 1] += sums[:, x]
    for y in range(height):
        sums[:, :, y + 1] += sums[:, :, y]
    return sums[:, :width, :height]
