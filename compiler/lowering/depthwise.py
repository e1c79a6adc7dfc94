"""Ops that run on the depthwise engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch

from compiler.graph import Op, Shape
from compiler.lowering.banded import diagonal_step
from compiler.lowering.finish import Finish
from compiler.lowering.layout import Layout, Operand, Region, Runs
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.sweeps import CHANNEL_WORDS, Sweep, channel_words, uniform_constants
from compiler.lowering.window import Axis, Window
from compiler.ops.convolution import Depthwise
from rtl.config import CoreConfig
from rtl.isa.convolution import DEPTHWISE
from rtl.isa.header import Engine
from rtl.isa.operands import ADDRESS_BITS

PRODUCT_WEIGHTS = 2


def depthwise_step(
    op: Depthwise, sources: Sequence[Layout], shape: Shape, core: CoreConfig
) -> Step:
    fits = Engine.DEPTHWISE in core.engines and Sweep(Window.of(op, sources[0]), core).fits
    return (DepthwiseStep if fits else diagonal_step)(op, sources, shape, core)


class ChannelStep(Step):
    """Each block of the result comes from the same block of the source.

    The constants are every block's weights, a curve's knots, and every block's channel words.
    """

    engine = Engine.DEPTHWISE
    splits_rows = True
    any_order = True
    allows_gaps = True

    def __init__(self, op: Op, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> None:
        super().__init__(op, sources, shape, core)
        self.result = replace(sources[0], rows=shape.rows, columns=shape.columns)
        self.block_step = 1
        self.window = Window.single(sources[0])
        self.weight_words, self.knot_words, self.channel_words = 1, 0, CHANNEL_WORDS

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep(self.window, self.core)

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(self.window.source_rows(tile.rows), tile.blocks)]

    @cached_property
    def constant_words(self) -> int:
        return self.knot_words + self.result.blocks * (self.weight_words + self.channel_words)

    def constant_runs(self, blocks: range) -> tuple[Runs, ...]:
        if len(blocks) == self.result.blocks:
            return (Runs(0, self.constant_words),)
        blocks = range(len(blocks)) if self.uniform else blocks
        knots = Runs(self.result.blocks * self.weight_words, self.knot_words)
        first = knots.start + knots.words + blocks.start * self.channel_words
        weights = Runs(blocks.start * self.weight_words, len(blocks) * self.weight_words)
        channels = Runs(first, len(blocks) * self.channel_words)
        return tuple(runs for runs in (weights, knots, channels) if runs.words)

    def cycles(self, tile: Region) -> int:
        least = self.core.lanes // self.core.depthwise_curve_units if self.knot_words else 1
        return self.sweep.cycles(len(tile.rows), self.result.columns, len(tile.blocks), least)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        rows, block, columns = tile.rows, tile.blocks.start, range(self.result.columns)
        for part, fields in self.sweep.commands(places.sources[0], rows, block, columns):
            fields["target"] = places.target.view(rows.start, block, part.start)
            yield Command(DEPTHWISE, fields | self._fields(tile, places))

    def _fields(self, tile: Region, places: Places) -> dict[str, object]:
        return {
            "weights": places.constants,
            "channels": places.constants + len(tile.blocks) * self.weight_words,
            "blocks": len(tile.blocks),
            "zero": self.op.input_zero,
            "clamp": {"low": self.op.low, "high": self.op.high},
        }

    def _uniform(self, weight: int | None, shift: int) -> bytes:
        lanes, zero = self.core.lanes, self.op.output_zero
        return uniform_constants(self.result.blocks, lanes, weight, shift, zero)


class DepthwiseStep(ChannelStep):
    def __init__(
        self, op: Depthwise, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.window = Window.of(op, sources[0])
        self.window.check(self.name)
        self.finish = Finish(op, self.result, op.output_zero, core)
        self.weight_words, self.knot_words = self.sweep.weight_words, self.finish.knot_words
        self.channel_words += self.finish.shift_words
        if core.scratchpad_banks > 1:
            # The engine walks down the kernel. If each read is an odd number of banks from the
            # last, it settles between the array's reads and never meets them.
            self.stride_parity = self.sweep.groups % 2

    def constants(self) -> bytes:
        finish = self.finish
        weights = self.result.spread(self.sweep.in_order(self.op.weight).flatten(1)).transpose(1, 2)
        channels = torch.cat([finish.shifts(), channel_words(*finish.channels())], 1)
        return b"".join(part.numpy().tobytes() for part in (weights, finish.knots(), channels))

    def _fields(self, tile: Region, places: Places) -> dict[str, object]:
        return {**super()._fields(tile, places), **self.finish.fields()}


class ScaleStep(ChannelStep):
    """The gate is the kernel, read from where the last layer left it."""

    any_order = False
    uniform = True
    overwrites = 0

    def __init__(self, op: Op, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> None:
        super().__init__(op, sources, shape, core)
        self.weight_words = 0

    def needs(self, tile: Region) -> Sequence[Region]:
        return [tile, Region(range(1), tile.blocks)]

    def constants(self) -> bytes:
        return self._uniform(None, self.op.shift)

    def _fields(self, tile: Region, places: Places) -> dict[str, object]:
        gate = places.sources[1].address(0, tile.blocks.start)
        return super()._fields(tile, places) | {"weights": gate}


class ProductStep(Step):
    """A command for each row. One kernel row lies on the gate, and the other on the map."""

    engine = Engine.DEPTHWISE
    splits_rows = True
    allows_gaps = True

    def __init__(self, op: Op, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> None:
        super().__init__(op, sources, shape, core)
        self.block_step = 1

    def needs(self, tile: Region) -> Sequence[Region]:
        return [tile, tile]

    def constants(self) -> bytes:
        lanes = self.core.lanes
        channels = uniform_constants(1, lanes, None, self.op.shift, self.op.output_zero)
        return bytes(PRODUCT_WEIGHTS * lanes) + channels

    def cycles(self, tile: Region) -> int:
        words = len(tile.blocks) * self.result.columns
        return len(tile.rows) * self._sweep(words).cycles(1, words, 1)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        op, words = self.op, range(len(tile.blocks) * self.result.columns)
        for row in tile.rows:
            source, gate, target = (
                operand.address(row, tile.blocks.start)
                for operand in (*places.sources, places.target)
            )
            pair = Operand(gate, Region(range(2), range(1)), (source - gate) % (1 << ADDRESS_BITS))
            for part, fields in self._sweep(len(words)).commands(pair, range(1), 0, words):
                fields |= {
                    "target": {"address": target + part.start},
                    "weights": places.constants,
                    "channels": places.constants + PRODUCT_WEIGHTS,
                    "blocks": 1,
                    "zero": op.input_zero,
                    "clamp": {"low": op.low, "high": op.high},
                    "product": 1,
                }
                yield Command(DEPTHWISE, fields)

    def _sweep(self, words: int) -> Sweep:
        return Sweep(Window(Axis(2, PRODUCT_WEIGHTS), Axis(words)), self.core)
