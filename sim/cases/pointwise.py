"""Cases for the pointwise array."""

import random
from collections.abc import Iterator

import torch

from compiler.ops.convolution import MAX_RESIDUAL_SHIFT
from compiler.ops.moves import Concat, Select
from rtl.config import CoreConfig
from sim.cases import Case
from sim.cases.layers import conv, pixels, shift_ladder

LONGEST_SUM = 63_000
"""Nearly the most products of 255 and -128 that the accumulator is allowed to add."""


def cases(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    lanes = core.lanes
    for inputs, outputs, rows, columns in (
        (1, 1, 1, 1),
        (lanes, 3 * lanes, 9, 9),
        (lanes + 1, lanes - 1, 1, lanes - 1),
        (200, 50, 1, 1),
        (3, 5, 2, core.accumulator_pixels + 1),
    ):
        op = conv(rng, "y", ("x",), (outputs, inputs, 1, 1))
        yield Case.of(
            f"{inputs} to {outputs} on {rows}x{columns}", op, x=pixels(inputs, rows, columns)
        )

    for columns in range(2, 6):
        op = conv(rng, "y", ("x",), (3 * lanes, 12 * lanes, 1, 1))
        yield Case.of(f"tiles of {columns} pixels", op, x=pixels(12 * lanes, 1, columns))

    stem = conv(rng, "y", ("x",), (32, 3, 3, 3), stride=2, channel_zeros=(124, 116, 104))
    yield Case.of("stem", stem, x=pixels(3, 21, 18))
    op = conv(rng, "y", ("x",), (208, 4, 1, 1), **shift_ladder(208))
    yield Case.of("every shift", op, x=pixels(4, 3, 4))
    yield _longest_sum(rng)
    yield from _geometries(rng)
    yield from _pieces(rng, core)
    yield from _pairs(rng, core)
    if core.general_layers:
        yield from _curves(rng, lanes)

    for shift in range(MAX_RESIDUAL_SHIFT + 1):
        fields = {"residual_shift": shift, "residual_zero": rng.randrange(256)}
        op = conv(rng, "y", ("x", "r"), (21, 18, 1, 1), **fields)
        yield Case.of(f"residual shift {shift}", op, x=pixels(18, 6, 7), r=pixels(21, 6, 7))
    for rows, columns in ((6, 8), (7, 5), (27, 41)):
        op = conv(rng, "y", ("x", "r"), (20, 9, 1, 1), upsample=True, residual_zero=128)
        coarse = pixels(20, -(-rows // 2), -(-columns // 2))
        yield Case.of(f"upsample to {rows}x{columns}", op, x=pixels(9, rows, columns), r=coarse)

    for number in range(30):
        inputs, outputs = rng.randint(1, 50), rng.randint(1, 50)
        kernel = rng.choice([(1, 1), (3, 3), (rng.randint(1, 5), rng.randint(1, 5))])
        padding = tuple(rng.randrange(size) for size in kernel[::-1] for _ in range(2))
        op = conv(
            rng, "y", ("x",), (outputs, inputs, *kernel), stride=rng.randint(1, 2), padding=padding
        )
        sizes = (rng.randint(size, 11) for size in kernel)
        yield Case.of(f"random {number}", op, x=pixels(inputs, *sizes))


def _geometries(rng: random.Random) -> Iterator[Case]:
    for stride, dilation in ((1, 2), (2, 3), (3, 1), (1, 36)):
        op = conv(rng, "y", ("x",), (9, 20, 3, 3), stride=stride, dilation=dilation)
        yield Case.of(f"stride {stride}, dilation {dilation}", op, x=pixels(20, 6 + dilation, 40))
    for groups, inputs, outputs in ((2, 20, 17), (12, 4, 4), (9, 1, 3)):
        op = conv(rng, "y", ("x",), (groups * outputs, inputs, 3, 3), groups=groups)
        yield Case.of(f"{groups} groups", op, x=pixels(groups * inputs, 5, 6))


def _pairs(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    """Padded 3x3 kernels on rows of an even length, which some cores run two columns at a time."""
    padded = {"padding": (1, 1, 1, 1)}
    for inputs, outputs, rows, columns in ((1, 1, 1, 2), (40, 35, 2, 4), (9, 20, 21, 30)):
        fields = padded | {"curved": core.general_layers, "residual_zero": 77}
        op = conv(rng, "y", ("x", "r"), (outputs, inputs, 3, 3), **fields)
        x, r = pixels(inputs, rows, columns), pixels(outputs, rows, columns)
        yield Case.of(f"pairs of {inputs} on {rows}x{columns}", op, x=x, r=r)
    op = conv(rng, "y", ("x",), (17, 700, 3, 3), **padded)
    yield Case.of("pairs in parts", op, x=pixels(700, 3, 6))
    # Every lane has the same extreme weights and pixels, so that operands and sums reach theirs.
    weight = torch.cartesian_prod(*[torch.tensor([-128, 127], dtype=torch.int8)] * 3)
    weight = weight[:, None, None].repeat(1, core.lanes, 1, 1)
    shifts = torch.full((len(weight),), 14, dtype=torch.int32)
    sums = {"weight": weight, "bias": 0 * shifts, "shift": shifts, "padding": (1, 1, 0, 0)}
    op = conv(rng, "y", ("x",), tuple(weight.shape), **sums, output_zero=128, low=0, high=255)
    x = (pixels(1, 8, 16) // 128 * 255).repeat(core.lanes, 1, 1)
    yield Case.of("pairs at their extremes", op, x=x)


def _pieces(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    """Sums that several commands hand on, for several blocks at once."""
    for rows, columns in ((1, 1), (1, 3), (9, 23)):
        joined = Concat(name="joined", inputs=("a", "b", "a"))
        fields = {"curved": core.general_layers, "residual_zero": 99}
        op = conv(rng, "y", ("joined", "r"), (50, 47, 1, 1), **fields)
        inputs = {n: pixels(c, rows, columns) for n, c in (("a", 20), ("b", 7), ("r", 50))}
        yield Case.of(f"pieces of {rows}x{columns}", joined, op, **inputs)
    shuffle = Select(name="y", inputs=("x",), channels=tuple(rng.choices(range(70), k=40)))
    yield Case.of("shuffle", shuffle, x=pixels(70, 3, 5))


def _curves(rng: random.Random, lanes: int) -> Iterator[Case]:
    for inputs, rows, columns in ((5, 1, 1), (lanes, 30, 20), (70, 4, 5)):
        op = conv(rng, "y", ("x",), (3 * lanes - 1, inputs, 1, 1), curved=True)
        yield Case.of(f"curve of {inputs} on {rows}x{columns}", op, x=pixels(inputs, rows, columns))
    for zeros in ((0, 255), (255, 0), (128, 128)):
        fields = shift_ladder(208) | dict(zip(("output_zero", "residual_zero"), zeros, strict=True))
        op = conv(rng, "y", ("x", "r"), (208, 5, 1, 1), curved=True, residual_shift=2, **fields)
        yield Case.of(f"curve with zeros {zeros}", op, x=pixels(5, 3, 4), r=pixels(208, 3, 4))


def _longest_sum(rng: random.Random) -> Case:
    """Sums that reach the ends of the accumulator, and one that goes far out and comes back."""
    weight = torch.empty((3, LONGEST_SUM, 1, 1), dtype=torch.int8)
    weight[0], weight[1] = -128, 127
    weight[2, : LONGEST_SUM // 2], weight[2, LONGEST_SUM // 2 :] = 127, -127
    bias = torch.tensor([0, 0, 1 << 20], dtype=torch.int32)
    fields = {"weight": weight, "bias": bias, "input_zero": 0, "low": 0, "high": 255}
    op = conv(rng, "y", ("x",), tuple(weight.shape), **fields)
    return Case.of("longest sum", op, x=pixels(LONGEST_SUM, 1, 1).fill_(255))
