"""Which cell is in each slot of each logic tile, and the rules that they must keep."""

from typing import NamedTuple

import numpy as np
from numba import njit

from boards.placer.chip import Chip
from boards.placer.netlist import FLIP_FLOP, LUT, RAM_WRITER, SLOTS, Cells, Groups, Netlist
from compiler.errors import UserError

FREE, NO_SLOT = -1, -2
COMPANY_TILES = 50, 200, 1000
"""A tile's flip-flops share one reset, so on a nearly full chip those with rare resets must keep
together. Each further try looks through so many tiles for one that already has the same reset."""


class Layout(NamedTuple):
    cells: Cells
    groups: Groups
    occupant: np.ndarray
    """A cell for each column, row, kind (LUT or flip-flop) and slot."""
    place: np.ndarray
    """Each group's column, row and first slot."""


def site_name(kind: int, column: int, row: int, slot: int) -> str:
    part = {LUT: f"K{slot % 2}", FLIP_FLOP: f"FF{slot % 2}", RAM_WRITER: "RAMW"}[kind]
    return f"X{column}/Y{row}/SLICE{'ABCD'[slot // 2]}.{part}"


def legalise(netlist: Netlist, chip: Chip, wanted: np.ndarray) -> Layout:
    """Give each group the nearest place that is left, the hardest to fit first."""
    cells, groups = netlist.cells, netlist.groups
    # The margin lets a chain be tried where it would run off the chip.
    logic = np.pad(chip.logic, ((0, cells.column.max()), (0, 0)))
    occupant = np.full((*logic.shape, 2, SLOTS), NO_SLOT, dtype=np.int32)
    occupant[logic] = FREE
    place = np.pad(np.rint(wanted).astype(np.int64), ((0, 0), (0, 1)))

    reach = max(chip.logic.shape)
    steps = np.mgrid[-reach:reach, -reach:reach].reshape(2, -1).T
    steps = steps[np.argsort(np.square(steps).sum(axis=1), kind="stable")]
    last, ff = groups.start[1:] - 1, cells.kind == FLIP_FLOP
    # A flip-flop with a rare reset needs a tile that no other has taken.
    rarity = ff[last] / np.bincount(cells.reset)[cells.reset[last]]
    sizes = np.diff(groups.start)
    loose = np.lexsort((-rarity, -sizes * groups.rigid))
    tight = np.lexsort((cells.enable[last], -sizes, -rarity, -sizes * groups.rigid))
    for order, company in (loose, 0), *((tight, tiles) for tiles in COMPANY_TILES):
        layout = Layout(cells, groups, occupant.copy(), place.copy())
        wanting = company * (cells.reset[last] != np.bincount(cells.reset[ff]).argmax()) * ff[last]
        if _settle_all(layout, order[groups.in_fabric[order]], steps, wanting, *chip.logic.shape):
            return layout
    raise UserError("the design does not fit the chip's logic tiles")


@njit
def _settle_all(
    layout: Layout,
    order: np.ndarray,
    steps: np.ndarray,
    company: np.ndarray,
    width: int,
    height: int,
) -> bool:
    for group in order:
        reset, sociable = layout.cells.reset[layout.groups.start[group + 1] - 1], company[group]
        for n in range(-sociable, len(steps)):
            dx, dy = steps[n + sociable * (n < 0)]
            x, y = layout.place[group, 0] + dx, layout.place[group, 1] + dy
            suits = 0 <= x < width and 0 <= y < height
            if suits and n < 0:
                other = layout.occupant[x, y, FLIP_FLOP].max()
                suits = other >= 0 and layout.cells.reset[other] == reset
            if suits and settle(layout, group, x, y):
                break
        else:
            return False
    return True


@njit(inline="always")
def settle(layout: Layout, group: int, x: int, y: int) -> bool:
    """Put a group in the first slot of a tile that takes it, if there is one."""
    slot, settled = 0, False
    while not settled and slot < (1 if layout.groups.rigid[group] else SLOTS):
        settled = True
        for cell in range(layout.groups.start[group], layout.groups.start[group + 1]):
            settled = settled and _fits(layout, cell, x, y, slot)
        if settled:
            layout.place[group] = x, y, slot
            mark(layout, group, True)
        slot += 1
    return settled


@njit(inline="always")
def _fits(layout: Layout, cell: int, x: int, y: int, slot: int) -> bool:
    cells, occupant = layout.cells, layout.occupant
    x, slot, kind = x + cells.column[cell], slot + cells.slot[cell], cells.kind[cell]
    fits = kind == RAM_WRITER or occupant[x, y, kind, slot] == FREE
    for other_slot in range(SLOTS if fits and kind == FLIP_FLOP else 0):
        other = occupant[x, y, FLIP_FLOP, other_slot]
        if other >= 0:
            fits &= cells.reset[other] == cells.reset[cell]
            fits &= other_slot != slot ^ 1 or cells.enable[other] == cells.enable[cell]
    return fits


@njit(inline="always")
def mark(layout: Layout, group: int, present: bool) -> None:
    """Fill or free the slots at a group's place."""
    cells = layout.cells
    x, y, slot = layout.place[group, 0], layout.place[group, 1], layout.place[group, 2]
    for cell in range(layout.groups.start[group], layout.groups.start[group + 1]):
        if cells.kind[cell] != RAM_WRITER:
            at = x + cells.column[cell], y, cells.kind[cell], slot + cells.slot[cell]
            layout.occupant[at] = cell if present else FREE
