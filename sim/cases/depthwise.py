"""Cases for the depthwise engine."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import torch

from compiler.ops.convolution import ChannelScale, GlobalAverage, Product
from compiler.ops.moves import Interleave, Upsample
from rtl.config import CoreConfig
from sim.cases import Case
from sim.cases.layers import depthwise, pixels, random_clamp, shift_ladder


def cases(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    for size in (3, 5):
        for stride in (1, 2):
            for rows, columns in ((1, 1), (7, 8), (8, 7)):
                op = depthwise(rng, "y", "x", (core.lanes + 3, size, size), stride=stride)
                name = f"{size}x{size} stride {stride} on {rows}x{columns}"
                yield Case.of(name, op, x=pixels(core.lanes + 3, rows, columns))

    for weight, value, zero in ((-128, 255, 0), (-128, 0, 255), (127, 255, 0), (127, 0, 255)):
        op = depthwise(
            rng,
            "y",
            "x",
            (4, 5, 5),
            weight=torch.full((4, 1, 5, 5), weight, dtype=torch.int8),
            shift=torch.tensor([12, 13, 14, 15], dtype=torch.uint8),
            input_zero=zero,
        )
        yield Case.of(f"extreme {weight} x {value - zero}", op, x=pixels(4, 6, 6).fill_(value))

    op = depthwise(rng, "y", "x", (208, 3, 3), **shift_ladder(208))
    yield Case.of("every shift", op, x=pixels(208, 3, 4))
    yield Case.of("wide", depthwise(rng, "y", "x", (5, 3, 3)), x=pixels(5, 2, 700))

    if core.general_layers:
        yield from _averages_and_scales(rng)
        yield from _curves(rng)
        yield from _moves()
    for size, stride, dilation in (
        (3, 1, 2),
        (3, 2, 2),
        (5, 2, 3),
        (3, 3, 1),
        (7, 1, 1),
        (7, 2, 1),
        (3, 1, 36),
        (15, 1, 1),
    ):
        op = depthwise(rng, "y", "x", (9, size, size), stride=stride, dilation=dilation)
        name = f"{size}x{size} stride {stride}, dilation {dilation}"
        yield Case.of(name, op, x=pixels(9, 6 + dilation, 9 + dilation))

    for columns, stride in product((4, 6, 9, 11), (1, 2)):
        op = depthwise(rng, "y", "x", (9, 2, columns), stride=stride)
        yield Case.of(f"2x{columns} stride {stride}", op, x=pixels(9, 3, 15))

    for number in range(30):
        channels, kernel = rng.randint(1, 50), (rng.randint(1, 5), rng.randint(1, 5))
        padding = tuple(rng.randrange(size) for size in kernel[::-1] for _ in range(2))
        op = depthwise(
            rng, "y", "x", (channels, *kernel), stride=rng.randint(1, 2), padding=padding
        )
        sizes = (rng.randint(size, 14) for size in kernel)
        yield Case.of(f"random {number}", op, x=pixels(channels, *sizes))


def _averages_and_scales(rng: random.Random) -> Iterator[Case]:
    for rows, columns in ((1, 1), (7, 7), (13, 30)):
        average = GlobalAverage(name="y", inputs=("x",), gain=2.7, input_zero=120, output_zero=99)
        yield Case.of(f"average of {rows}x{columns}", average, x=pixels(37, rows, columns))
    for rows, columns in ((1, 1), (21, 70)):
        by_row = replace(average, by_row=True)
        yield Case.of(f"row means of {rows}x{columns}", by_row, x=pixels(20, rows, columns))
    gated = ChannelScale(name="y", inputs=("x", "g"), shift=7, input_zero=77, **random_clamp(rng))
    yield Case.of("channel scale", gated, x=pixels(40, 5, 9), g=pixels(40, 1, 1) // 2)
    for shape in ((5, 1, 1), (40, 5, 9)):
        op = Product(name="y", inputs=("x", "g"), shift=7, input_zero=77, **random_clamp(rng))
        yield Case.of(f"product of {shape}", op, x=pixels(*shape), g=pixels(*shape))


def _curves(rng: random.Random) -> Iterator[Case]:
    for size, rows, columns in ((1, 6, 20), (3, 1, 1), (3, 7, 7), (5, 4, 9), (7, 4, 4)):
        op = depthwise(rng, "y", "x", (37, size, size), curved=True)
        yield Case.of(
            f"curve of {size}x{size} on {rows}x{columns}", op, x=pixels(37, rows, columns)
        )
    op = depthwise(rng, "y", "x", (208, 3, 3), curved=True, **shift_ladder(208))
    yield Case.of("curve of every shift", op, x=pixels(208, 3, 4))


def _moves() -> Iterator[Case]:
    for factors, size in (((2, 2), (5, 7)), ((3, 1), (2, 3)), ((9, 70), (1, 1))):
        op = Upsample(name="y", inputs=("x",), factors=factors)
        yield Case.of(f"upsample by {factors}", op, x=pixels(20, *size))
    phases = {name: pixels(20, 3, 5) for name in "abcdef"}
    yield Case.of(
        "interleave", Interleave(name="y", inputs=tuple(phases), factors=(2, 3)), **phases
    )
