"""Moving whole sums between the accumulators and the scratchpad, a byte at a time.

The accumulators hold few sums. With more set aside, each part of a long input serves more outputs
before it leaves the chip. Blocks lie back to back in the accumulators, so these commands take them
all as one long row of pixels.
"""

from collections.abc import Iterator

import torch

from compiler.lowering.layout import Operand, Region
from compiler.lowering.pointwise import CHANNEL_WORDS, COMMAND_GAP
from compiler.lowering.step import Command
from compiler.lowering.window import Axis, Window
from rtl.isa.convolution import POINTWISE, POINTWISE_CHANNEL

SUM_BYTES = POINTWISE_CHANNEL["bias"].width // 8
SHORTEST_COMMAND = 25
"""The cycles that a header and a tile take to read."""


def carry_constants(lanes: int) -> bytes:
    """A blank header, and a tile that passes each lane on."""
    return bytes(CHANNEL_WORDS * lanes) + torch.eye(lanes, dtype=torch.int8).numpy().tobytes()


def carry_cycles(pixels: int) -> int:
    return SUM_BYTES * (max(pixels, SHORTEST_COMMAND) + COMMAND_GAP)


def carry(address: int, pixels: int, constants: int, *, out: bool) -> Iterator[Command]:
    """The highest byte goes first, either way."""
    one, row = range(1), range(pixels)
    # On the way out the source has no real rows, so nothing is added.
    window = Window(Axis(0 if out else 1), Axis(pixels))
    for byte in range(SUM_BYTES):
        words, first = Operand(address + byte * pixels, Region(one, one), pixels), not (out or byte)
        fields = {
            **window.fields(words, one, 0, row),
            "target": words.view(),
            "weights": constants + (0 if first or out else CHANNEL_WORDS),
            "source_blocks": 1,
            "target_blocks": 1,
            "first": first,
            "last": out,
            "bytewise": 1,
            "clamp": {"low": 0, "high": 255},
        }
        yield Command(POINTWISE, fields)
