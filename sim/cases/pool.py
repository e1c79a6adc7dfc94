"""Cases for the pooling engine."""

import random
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch

from compiler.box_lists import PIXEL
from compiler.ops.pool import MaxPool, RoiAlign, RoiOp, RoiPool, box_list
from rtl.config import CoreConfig
from rtl.pool.float_edges import slips
from sim.cases import Case
from sim.cases.layers import pixels

Box = Sequence[float]

AWKWARD_BOXES = [
    (0, 0, 4, 4),
    (-3, -3, 2, 2),
    (4, 3, 1, 0),
    (2, 2, 2, 2),
    (0, 0, 0, 0),
    (3, 3, 9, 9),
    (20, 20, 30, 30),
    (-9, -9, -4, -4),
    (0.5, 1.5, 2.5, 3.4375),
    (-0.5, -1.5, 4.5, 5),
    (-1.25, -1.25, -0.75, -0.75),
    (4.75, 4.75, 5.25, 5.25),
    (2047.9, 2047.9, -2048, -2048),
    (-2048, 1, 2047.9, 2),
]
"""For a 5x5 map of one pixel a cell: inverted, empty, outside, on ties, at the format's ends."""


def cases(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    yield from _max_cases(rng)
    if core.general_layers:
        yield from _align_cases(rng)
        yield from _level_cases(rng)
        yield from _window_cases(rng)


def _case(
    name: str, kind: type[RoiOp], boxes: Sequence[Box], *maps: torch.Tensor, **fields: Any
) -> Case:
    inputs = {f"map{level}": source for level, source in enumerate(maps)}
    op = kind(name="pooled", inputs=("boxes", *inputs), **fields)
    corners = (torch.tensor(boxes) * PIXEL).round().long()
    return Case.of(name, op, boxes=box_list(corners), **inputs)


def _random_case(rng: random.Random, kind: type[RoiOp], most_bins: int, **fields: Any) -> Case:
    shape = rng.randint(1, 20), rng.randint(1, 12), rng.randint(1, 12)
    size, stride = (rng.randint(1, most_bins), rng.randint(1, most_bins)), 2 ** rng.randint(0, 5)
    boxes = []
    for _ in range(rng.randint(1, 18)):
        x1, x2 = sorted(rng.uniform(-2, shape[2] + 2) * stride for _ in range(2))
        y1, y2 = sorted(rng.uniform(-2, shape[1] + 2) * stride for _ in range(2))
        boxes.append((x1, y1, x2, y2))
    fields |= {"size": size, "strides": (stride,), "zero": rng.randrange(256)}
    name = f"random {kind.__name__} of {shape} to {size}"
    return _case(name, kind, boxes, pixels(*shape), **fields)


def _max_cases(rng: random.Random) -> Iterator[Case]:
    small = pixels(17, 5, 5)
    yield _case("awkward boxes", RoiPool, AWKWARD_BOXES, small, size=(3, 2), strides=(1,), zero=99)
    yield _case("16x16 bins", RoiPool, [(0, 0, 4, 4)], small[:3], size=(16, 16), strides=(1,))

    # A rising lane shows where a bin ends, and a falling one where it starts.
    ramp = torch.arange(256, dtype=torch.uint8)
    row = torch.stack([ramp, 255 - ramp])[:, None]
    for bins, found in groupby(slips().items(), lambda item: item[0].bins):
        lengths = sorted({256, *(length for _, lengths in found for length in lengths)})
        boxes = [(0, 0, length - 1, 0) for length in lengths]
        yield _case(f"float edges of {bins}", RoiPool, boxes, row, size=(1, bins), strides=(1,))
    tall = [(0, 0, 0, length - 1) for length in (57, 62, 114, 256)]
    yield _case("float edges of rows", RoiPool, tall, row.mT, size=(14, 1), strides=(1,))

    for most_bins in (2, 7, 7):
        yield _random_case(rng, RoiPool, most_bins)


def _align_cases(rng: random.Random) -> Iterator[Case]:
    small = pixels(5, 5, 5)
    small[0], small[1] = 0, 255
    for ratio in (1, 2):
        fields = {"size": (1, 2), "strides": (1,), "zero": 99, "sampling_ratio": ratio}
        yield _case(f"awkward boxes, ratio {ratio}", RoiAlign, AWKWARD_BOXES, small, **fields)
        yield _random_case(rng, RoiAlign, 3, sampling_ratio=ratio)
    yield _case("16 aligned bins", RoiAlign, [(0, 0, 5, 5)], small, size=(16, 1), strides=(1,))


def _level_cases(rng: random.Random) -> Iterator[Case]:
    maps = [pixels(9, side, side + 1) for side in (12, 6, 3)]
    sides = [224, 448, 224 - 1 / PIXEL, 448 - 1 / PIXEL, -300, 600]
    boxes = [(8, 8, 8 + side, 8 + side) for side in sides] + [(0, 0, 448, 112), (0, 0, 40, 20)]
    for kind in (RoiPool, RoiAlign):
        fields = {"size": (2, 1), "strides": (32, 64, 128), "canonical_level": 6}
        yield _case(f"three levels of {kind.__name__}", kind, boxes, *maps, **fields)


def _window_cases(rng: random.Random) -> Iterator[Case]:
    def window(name: str, shape: tuple[int, int, int], **fields: Any) -> Case:
        op = MaxPool(name="pooled", inputs=("x",), **fields)
        return Case.of(name, op, x=pixels(*shape))

    yield window("ResNet's window", (20, 9, 8), kernel=(3, 3), stride=(2, 2), padding=(1, 1))
    yield window("an FPN's subsample", (20, 5, 6), kernel=(1, 1), stride=(2, 2))
    yield window("ceil_mode", (3, 8, 6), kernel=(3, 3), stride=(2, 2), ceil_mode=True)
    yield window("largest window", (3, 16, 16), kernel=(15, 15), stride=(15, 15), padding=(7, 7))
    yield window("many columns", (3, 1, 300), kernel=(1, 2), stride=(1, 2), padding=(0, 1))
    yield window("many rows", (3, 300, 1), kernel=(3, 1), stride=(3, 1), padding=(1, 0))
    for _ in range(3):
        kernel = rng.randint(1, 4), rng.randint(1, 4)
        fields = {
            "stride": (rng.randint(1, 3), rng.randint(1, 3)),
            "padding": tuple(rng.randint(0, side // 2) for side in kernel),
            "ceil_mode": rng.random() < 0.5,
        }
        shape = rng.randint(1, 20), rng.randint(4, 9), rng.randint(4, 9)
        yield window(f"random {kernel} window of {shape}", shape, kernel=kernel, **fields)
