"""Ops that run on the depthwise engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import torch

from compiler.errors import UserError
from compiler.graph import Op, Shape
from compiler.lowering.diagonal import DiagonalAverageStep, DiagonalStep
from compiler.lowering.layout import Layout, Region, Runs, ceil_div, cut
from compiler.lowering.pointwise import fold_output
from compiler.lowering.step import Command, Places, Step
from compiler.lowering.window import MAX_SIDE, Window
from compiler.ops.convolution import Depthwise, GlobalAverage
from rtl.config import CoreConfig
from rtl.isa.convolution import DEPTHWISE, DEPTHWISE_CHANNEL, DEPTHWISE_STEPS, DEPTHWISE_TAPS
from rtl.isa.encoding import Fields
from rtl.isa.header import Engine

CHANNEL_WORDS = DEPTHWISE_CHANNEL.size // 8
BLOCK_GAP = 4
BANK_CONFLICTS = 1.05


def kernel_steps(window: Window) -> int:
    return window.kernel_rows * ceil_div(window.kernel_columns, DEPTHWISE_TAPS)


def depthwise_step(
    op: Depthwise, sources: Sequence[Layout], shape: Shape, core: CoreConfig
) -> Step:
    fits = kernel_steps(Window.of(op, sources[0])) <= DEPTHWISE_STEPS
    fits &= Engine.DEPTHWISE in core.engines
    return (DepthwiseStep if fits else DiagonalStep)(op, sources, shape, core)


def average_step(
    op: GlobalAverage, sources: Sequence[Layout], shape: Shape, core: CoreConfig
) -> Step:
    step = AverageStep if Engine.DEPTHWISE in core.engines else DiagonalAverageStep
    return step(op, sources, shape, core)


def channel_words(bias: torch.Tensor, shift: torch.Tensor, zero: int) -> torch.Tensor:
    """The constants of (blocks, lanes) channels, as [block][byte][lane]."""
    fields = fold_output(bias, shift, zero) % (1 << DEPTHWISE_CHANNEL["bias"].width)
    fields |= shift << DEPTHWISE_CHANNEL["shift"].offset
    return fields[..., None].view(torch.int8)[..., :CHANNEL_WORDS].transpose(1, 2)


def engine_cycles(window: Window, rows: int, columns: int, blocks: int) -> int:
    row = ((columns - 1) * window.stride + DEPTHWISE_TAPS) * kernel_steps(window)
    loading = window.kernel_rows * window.kernel_columns + CHANNEL_WORDS + BLOCK_GAP
    return round(blocks * (loading + rows * row) * BANK_CONFLICTS)


class ChannelStep(Step):
    """Each block of the result comes from the same block of the source.

    The constants are every block's weights, then every block's channel words.
    """

    engine = Engine.DEPTHWISE
    splits_rows = True
    any_order = True
    allows_gaps = True

    def __init__(self, op: Op, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> None:
        super().__init__(op, sources, shape, core)
        self.result = replace(sources[0], rows=shape.rows, columns=shape.columns)
        self.block_step = 1
        self.window = Window(source=sources[0])
        self.weight_words = 1

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(self.window.source_rows(tile.rows), tile.blocks)]

    @cached_property
    def constant_words(self) -> int:
        return self.result.blocks * (self.weight_words + CHANNEL_WORDS)

    def constant_runs(self, blocks: range) -> tuple[Runs, ...]:
        if len(blocks) == self.result.blocks:
            return (Runs(0, self.constant_words),)
        channels = self.result.blocks * self.weight_words + blocks.start * CHANNEL_WORDS
        weights = Runs(blocks.start * self.weight_words, len(blocks) * self.weight_words)
        rest = Runs(channels, len(blocks) * CHANNEL_WORDS)
        return (weights, rest) if self.weight_words else (rest,)

    def cycles(self, tile: Region) -> int:
        rows, blocks = len(tile.rows), len(tile.blocks)
        return engine_cycles(self.window, rows, self.result.columns, blocks)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        for columns in cut(range(self.result.columns), MAX_SIDE // 2):
            yield Command(DEPTHWISE, self._fields(tile, columns, places))

    def _fields(self, tile: Region, columns: range, places: Places) -> dict[str, object]:
        return {
            **self.window.fields(places.sources[0], tile.rows, tile.blocks.start, columns),
            "target": places.target.view(tile.rows.start, tile.blocks.start, columns.start),
            "weights": places.constants,
            "channels": places.constants + len(tile.blocks) * self.weight_words,
            "blocks": len(tile.blocks),
            "zero": self.op.input_zero,
            "clamp": {"low": self.op.low, "high": self.op.high},
        }


def _uniform(layout: Layout, weight: int | None, shift: int, zero: int) -> bytes:
    """Constants for channels that are all alike, with no weights if ``weight`` is None."""
    bias = torch.zeros((layout.blocks, layout.lanes), dtype=torch.long)
    weights = b"" if weight is None else bytes([weight]) * bias.numel()
    return weights + channel_words(bias, bias + shift, zero).numpy().tobytes()


class DepthwiseStep(ChannelStep):
    def __init__(
        self, op: Depthwise, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        self.window = Window.of(op, sources[0])
        self.window.check(self.name)
        self.weight_words = self.window.kernel_rows * self.window.kernel_columns
        if core.scratchpad_banks > 1:
            # The engine walks down the kernel. If each read is an odd number of banks from the
            # last, it settles between the array's reads and never meets them.
            self.stride_parity = ceil_div(self.window.kernel_columns, DEPTHWISE_TAPS) % 2

    def constants(self) -> bytes:
        op, spread = self.op, self.result.spread
        weights = spread(op.weight.flatten(1)).transpose(1, 2)
        channels = channel_words(spread(op.bias.long()), spread(op.shift.long()), op.output_zero)
        return weights.numpy().tobytes() + channels.numpy().tobytes()


class ScaleStep(ChannelStep):
    """The gate is the kernel, read from where the last layer left it."""

    any_order = False

    def __init__(self, op: Op, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> None:
        super().__init__(op, sources, shape, core)
        self.weight_words = 0

    def needs(self, tile: Region) -> Sequence[Region]:
        return [tile, Region(range(1), tile.blocks)]

    def constants(self) -> bytes:
        return _uniform(self.result, None, self.op.shift, self.op.output_zero)

    def _fields(self, tile: Region, columns: range, places: Places) -> dict[str, object]:
        gate = places.sources[1].address(0, tile.blocks.start)
        return super()._fields(tile, columns, places) | {"weights": gate}


class AverageStep(ChannelStep):
    splits_rows = False

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(range(self.sources[0].rows), tile.blocks)]

    def constants(self) -> bytes:
        weight, shift = self.op.multiplier(self.sources[0].shape)
        return _uniform(self.result, weight, shift, self.op.output_zero)

    def cycles(self, tile: Region) -> int:
        source = self.sources[0]
        return engine_cycles(self.window, source.rows, source.columns, len(tile.blocks))

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        fields = self._fields(self.needs(tile)[0], range(self.sources[0].columns), places)
        yield Command(DEPTHWISE, fields | {"reduce": 1})


class ConcatStep(Step):
    """Copies whole blocks, so each input's unused lanes stay as gaps among the channels."""

    engine = Engine.DEPTHWISE
    splits_rows = True
    any_order = True

    def __init__(self, op: Op, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> None:
        super().__init__(op, sources, shape, core)
        if len({(source.rows, source.columns) for source in sources}) > 1:
            raise UserError(f"{op.name}: the maps that it joins differ in size")
        *self.starts, blocks = accumulate((source.blocks for source in sources), initial=0)
        slots = [
            s.slots + start * core.lanes for s, start in zip(sources, self.starts, strict=True)
        ]
        self.result = replace(self.result, blocks=blocks, slots=torch.cat(slots))

    def needs(self, tile: Region) -> Sequence[Region]:
        return [Region(tile.rows, range(source.blocks)) for source in self.sources]

    def constants(self) -> bytes:
        return _uniform(self.result, 1, 0, 0)

    def cycles(self, tile: Region) -> int:
        window, result = Window(source=self.result), self.result
        return engine_cycles(window, len(tile.rows), result.columns, result.blocks)

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        columns = range(self.result.columns)
        for source, operand, start in zip(self.sources, places.sources, self.starts, strict=True):
            fields: Fields = {
                **Window(source=source).fields(operand, tile.rows, 0, columns),
                "target": places.target.view(tile.rows.start, start),
                "weights": places.constants,
                "channels": places.constants + self.result.blocks,
                "blocks": source.blocks,
                "clamp": {"low": 0, "high": 255},
            }
            yield Command(DEPTHWISE, fields)
