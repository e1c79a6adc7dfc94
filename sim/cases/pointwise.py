"""Cases for the pointwise array."""

import random
from collections.abc import Iterator

import torch

from compiler.ops.convolution import MAX_RESIDUAL_SHIFT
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


def _longest_sum(rng: random.Random) -> Case:
    """Sums that reach the ends of the accumulator, and one that goes far out and comes back."""
    weight = torch.empty((3, LONGEST_SUM, 1, 1), dtype=torch.int8)
    weight[0], weight[1] = -128, 127
    weight[2, : LONGEST_SUM // 2], weight[2, LONGEST_SUM // 2 :] = 127, -127
    bias = torch.tensor([0, 0, 1 << 20], dtype=torch.int32)
    fields = {"weight": weight, "bias": bias, "input_zero": 0, "low": 0, "high": 255}
    op = conv(rng, "y", ("x",), tuple(weight.shape), **fields)
    return Case.of("longest sum", op, x=pixels(LONGEST_SUM, 1, 1).fill_(255))
