"""Cases for the anchor generator."""

import random
from collections.abc import Iterator

import torch

from compiler.ops.boxes import Anchors
from rtl.config import CoreConfig
from rtl.isa.boxes import GRID_BITS, MAX_SHAPES
from sim.cases import Case

RANDOM_CASES = 6


def grid(
    rng: random.Random, rows: int, columns: int, shapes: int, *, stride: int = 600, clamp: bool
) -> Case:
    steps = rng.randint(1, stride), rng.randint(1, stride)
    halves = [
        [rng.randint(0, rng.choice([3 * stride, 200_000])) for _ in "xy"] for _ in range(shapes)
    ]
    op = Anchors(
        name="anchors",
        inputs=(),
        rows=rows,
        columns=columns,
        halves=torch.tensor(halves),
        stride=steps,
        origin=rng.randint(0, stride),
        bounds=(columns * steps[0], rows * steps[1]) if clamp else None,
    )
    return Case.of(f"{rows}x{columns} cells of {shapes}{', clamped' if clamp else ''}", op)


def cases(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    yield grid(rng, 1, 1, 1, clamp=False)
    yield grid(rng, 3, 2, MAX_SHAPES, clamp=True)
    yield grid(rng, 1 << GRID_BITS, 1, 1, stride=32, clamp=False)
    yield grid(rng, 1, 1 << GRID_BITS, 1, stride=32, clamp=True)
    yield grid(rng, 20, 20, 12, clamp=False)
    for _ in range(RANDOM_CASES):
        sizes = rng.randint(1, 20), rng.randint(1, 20), rng.randint(1, 15)
        yield grid(rng, *sizes, clamp=rng.random() < 0.5)
