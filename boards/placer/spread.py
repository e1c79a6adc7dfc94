"""Global placement. Wires pull cells together, and cells repel like electric charges.

The repulsion starts weak and grows until the cells lie evenly, as in Lu and others' ePlace.
Multipliers and block RAMs are drawn ever harder to the sites that suit them best.
"""

from collections.abc import Iterable

import numpy as np
from numba import njit
from scipy.fft import dctn, idctn

from boards.placer.chip import Chip
from boards.placer.costs import Costs
from boards.placer.netlist import Netlist
from boards.placer.wires import Springs

STEPS_A_ROUND = 16
REPULSION = 0.004, 30.0
SOFTNESS = 10.0, 0.8
"""Tiles within which a spring's pull fades. Like the repulsion, at the start and at the end."""
MOMENTUM = 0.92
SITE_PULL = 4.0
PINNED_PULL = 1e6


def spread(
    netlist: Netlist, chip: Chip, costs: Costs, rng: np.random.Generator, rounds: Iterable[float]
) -> np.ndarray:
    """Each group's column and row, not yet whole numbers. ``rounds`` run from 0 to 1."""
    count, (width, height) = len(netlist.groups.rigid), chip.logic.shape
    limit = np.tile([width - 2.0, height - 2.0], (count, 1))
    limit[:, 0] -= np.maximum.reduceat(netlist.cells.column, netlist.groups.start[:-1])
    at = rng.normal((width / 2, height / 2), 4, (count, 2)).clip(1, limit)
    anchor, held, speed = np.zeros((count, 2)), np.zeros(count), np.zeros((count, 2))
    # The flash's clock pin has no site yet, but there is only one, at the bottom left.
    for group, place in netlist.pinned(otherwise=(0, height - 1)):
        anchor[group], held[group] = place, PINNED_PULL

    laplacian = _laplacian(width, height)
    for progress in rounds:
        repulsion, softness = (a * (b / a) ** progress for a, b in (REPULSION, SOFTNESS))
        pulls = costs.revise(at, progress)
        for group, (column, row, _) in chip.nearest_sites(netlist.blocks, at).items():
            anchor[group], held[group] = (column, row), SITE_PULL * repulsion
        for _ in range(STEPS_A_ROUND):
            force, stiffness = _pull(pulls, at, softness)
            cells_at = netlist.cell_positions(at)
            field = _field(_deposit(cells_at, costs.area, width, height), laplacian)
            _push(field, cells_at, repulsion * costs.area, netlist.cells.group, force, stiffness)
            _step(at, speed, force, stiffness, anchor, held, limit)
    return at


def _laplacian(width: int, height: int) -> np.ndarray:
    """The Laplacian's eigenvalue for each cosine wave. The flat one pushes nothing."""
    values = np.add.outer(*(2 - 2 * np.cos(np.pi * np.arange(n) / n) for n in (width, height)))
    values[0, 0] = np.inf
    return values


def _field(density: np.ndarray, laplacian: np.ndarray) -> np.ndarray:
    """For each tile, the push along each axis, from Poisson's equation, and then the density."""
    # Ballast in the empty tiles, or a small design would spread into all of them.
    charge = np.maximum(density, 1 - density.mean())
    return np.stack([*np.gradient(-idctn(dctn(charge) / laplacian)), density], axis=-1)


@njit
def _pull(pulls: Springs, at: np.ndarray, softness: float) -> tuple[np.ndarray, np.ndarray]:
    force, stiffness = np.zeros_like(at), np.zeros_like(at)
    for n in range(len(pulls.weight)):
        first, second = pulls.first[n], pulls.second[n]
        for axis in range(2):
            apart = at[first, axis] - at[second, axis] + (pulls.offset[n] if axis == 0 else 0)
            rate = pulls.weight[n] / np.sqrt(apart * apart + softness * softness)
            force[first, axis] -= rate * apart
            force[second, axis] += rate * apart
            stiffness[first, axis] += rate
            stiffness[second, axis] += rate
    return force, stiffness


@njit(inline="always")
def _corner(x: float, y: float, corner: int) -> tuple[int, int, float]:
    """One of the four tiles around a point, and its share of the point."""
    column, row = int(x) + corner % 2, int(y) + corner // 2
    return column, row, (1 - abs(x - column)) * (1 - abs(y - row))


@njit
def _deposit(at: np.ndarray, area: np.ndarray, width: int, height: int) -> np.ndarray:
    density = np.zeros((width, height))
    for cell in range(len(at)):
        for corner in range(4 if area[cell] else 0):
            column, row, share = _corner(at[cell, 0], at[cell, 1], corner)
            density[column, row] += share * area[cell]
    return density


@njit
def _push(
    field: np.ndarray,
    at: np.ndarray,
    charge: np.ndarray,
    group: np.ndarray,
    force: np.ndarray,
    stiffness: np.ndarray,
) -> None:
    for cell in range(len(at)):
        for corner in range(4 if charge[cell] else 0):
            column, row, share = _corner(at[cell, 0], at[cell, 1], corner)
            for axis in range(2):
                force[group[cell], axis] += share * charge[cell] * field[column, row, axis]
                stiffness[group[cell], axis] += share * charge[cell] * field[column, row, 2]


@njit
def _step(
    at: np.ndarray,
    speed: np.ndarray,
    force: np.ndarray,
    stiffness: np.ndarray,
    anchor: np.ndarray,
    held: np.ndarray,
    limit: np.ndarray,
) -> None:
    for group in range(len(at)):
        for axis in range(2):
            total = force[group, axis] + held[group] * (anchor[group, axis] - at[group, axis])
            move = 0.6 * total / (stiffness[group, axis] + held[group] + 1e-9)
            speed[group, axis] = MOMENTUM * speed[group, axis] + move
            at[group, axis] = min(max(at[group, axis] + speed[group, axis], 1), limit[group, axis])
