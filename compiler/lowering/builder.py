"""Choosing the step for each op, and when a view of other values' channels must be copied."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from compiler.errors import UserError
from compiler.graph import Op, Shape
from compiler.lowering import averages, boxes, depthwise, heads, moves, pool, table
from compiler.lowering.banded import BandedStep, grouped_step, ungrouped
from compiler.lowering.joined import JoinedStep
from compiler.lowering.layout import Layout, ceil_div
from compiler.lowering.paired import dense_step
from compiler.lowering.pixels import MAX_CHANNELS, Picture, plain_patches, read_patches
from compiler.lowering.pointwise import ConvStep
from compiler.lowering.step import Step
from compiler.lowering.views import Piece, View, blocks_of, pieces_of
from compiler.lowering.window import MAX_KERNEL
from compiler.ops.boxes import Anchors, Detect, Nms, Propose
from compiler.ops.convolution import ChannelScale, Conv, Depthwise, GlobalAverage, Product
from compiler.ops.moves import Concat, Interleave, Select, Upsample
from compiler.ops.pool import MaxPool, RoiAlign, RoiPool
from compiler.ops.table import Table
from rtl.config import CoreConfig
from rtl.isa.header import Engine

STEPS: dict[type[Op], Callable[[Any, Sequence[Layout], Shape, CoreConfig], Step]] = {
    Conv: grouped_step,
    Depthwise: depthwise.depthwise_step,
    ChannelScale: depthwise.ScaleStep,
    Product: depthwise.ProductStep,
    GlobalAverage: averages.average_step,
    Upsample: moves.UpsampleStep,
    Interleave: moves.WeaveStep,
    MaxPool: pool.MaxPoolStep,
    RoiPool: pool.RoiStep,
    RoiAlign: pool.RoiStep,
    Table: table.TableStep,
    Anchors: boxes.AnchorsStep,
    Nms: boxes.NmsStep,
    Propose: boxes.ProposeStep,
    Detect: boxes.DetectStep,
    **heads.STEPS,
}
MOST_PIECES = 8
"""A convolution of more reads a copy, since each piece costs instructions."""


class Builder:
    """Takes ops in order. ``shapes`` are those of every value of their graph."""

    def __init__(self, inputs: Sequence[str], shapes: dict[str, Shape], core: CoreConfig) -> None:
        self.shapes, self.core = shapes, core
        self.steps: list[Step] = []
        self.layouts = {name: Layout.dense(shapes[name], core.lanes) for name in inputs}
        self.pictures = {
            n: Picture(*shapes[n]) for n in inputs if shapes[n].channels <= MAX_CHANNELS
        }
        self.patches = {n: plain_patches(n, p, core.lanes) for n, p in self.pictures.items()}
        self._views: dict[str, View] = {}
        self._aliases: dict[str, str] = {}

    def lower(self, op: Op) -> None:
        if isinstance(op, Concat):
            self._views[op.name] = [channel for name in op.inputs for channel in self._view(name)]
        elif isinstance(op, Select):
            view = self._view(op.inputs[0])
            self._views[op.name] = [view[channel] for channel in op.channels]
        elif isinstance(op, Conv) and op.inputs[0] in self.pictures:
            self._read_picture(ungrouped(op))
        elif isinstance(op, Conv) and op.channel_zeros:
            raise UserError(f"{op.name}: only a layer that reads a picture may have channel zeros")
        elif isinstance(op, Conv) and op.groups == 1:
            pieces = self._pieces(op.inputs[0])
            if not self._reads_in_place(op, pieces):
                pieces = self._pieces(self._real(op.inputs[0]))
            self._convolve(op, pieces)
        else:
            lower = STEPS[type(op)]
            find = self._real if getattr(lower, "any_order", True) else self._dense
            op = replace(op, inputs=tuple(map(find, op.inputs)))
            sources = [self.layouts[name] for name in op.inputs]
            self._add(lower(op, sources, self.shapes[op.name], self.core))

    def _add(self, step: Step) -> str:
        if step.engine not in self.core.engines:
            unit = step.engine.name.lower()
            raise UserError(f"{step.name}: this board's core has no {unit} unit")
        self.steps.append(step)
        self.layouts[step.name] = step.result
        return step.name

    def _read_picture(self, op: Conv) -> None:
        name, residual = f"{op.name} (patches)", self._residual(op)
        patches, op, window = read_patches(op, self.pictures[op.inputs[0]], self.core.lanes)
        self.patches[name], self.layouts[name] = patches, patches.layout
        op = replace(op, inputs=(name, *(piece.source for piece in residual)))
        sources = patches.layout, *(piece.layout for piece in residual)
        self._add(ConvStep(op, sources, self.shapes[op.name], self.core, window))

    def _reads_in_place(self, op: Conv, pieces: Sequence[Piece]) -> bool:
        """Whether a convolution can read these pieces, and no copy of them would pay for itself."""
        lanes, (outputs, inputs, *kernel) = self.core.lanes, op.weight.shape
        read, dense, taps = blocks_of(pieces), ceil_div(inputs, lanes), kernel[0] * kernel[1]
        # A sum over pieces cannot also be split to fit its weights on chip.
        fits = max(kernel) <= MAX_KERNEL and taps * read * lanes <= self.core.scratchpad_words // 12
        if len(pieces) > 1 and not (fits and len(pieces) <= MOST_PIECES):
            return False
        wasted = (read - dense) * taps * ceil_div(outputs, lanes)
        return self._is_compact(pieces) or wasted <= read * dense

    def _convolve(self, op: Conv, pieces: Sequence[Piece]) -> str:
        operands = [*pieces, *self._residual(op)]
        op = replace(op, inputs=tuple(piece.source for piece in operands))
        arguments = [piece.layout for piece in operands], self.shapes[op.name], self.core
        if len(pieces) == 1:
            return self._add(dense_step(op, *arguments))
        return self._add(JoinedStep(op, *arguments, [piece.channels for piece in pieces]))

    def _residual(self, op: Conv) -> list[Piece]:
        if len(op.inputs) == 1:
            return []
        pieces = self._pieces(op.inputs[1])
        in_place = len(pieces) == 1 and self._is_compact(pieces)
        return pieces if in_place else self._pieces(self._real(op.inputs[1]))

    def _view(self, name: str) -> View:
        name = self._aliases.get(name, name)
        return self._views.get(name) or [(name, n) for n in range(self.shapes[name].channels)]

    def _pieces(self, name: str) -> list[Piece]:
        return pieces_of(self._view(name), self.layouts)

    def _is_compact(self, pieces: Sequence[Piece]) -> bool:
        """Whether few of the lanes in these pieces' blocks are unused."""
        dense = ceil_div(sum(len(piece.channels) for piece in pieces), self.core.lanes)
        return blocks_of(pieces) < dense + dense // 4 + len({piece.source for piece in pieces})

    def _real(self, name: str) -> str:
        """The name of a value that has these channels and no others, copied if need be."""
        if name in self._views:
            view, pieces = self._views[name], self._pieces(name)
            if view == self._view(pieces[0].source):
                self._aliases[name] = pieces[0].source
            elif self._is_compact(pieces) and Engine.TABLE in self.core.engines:
                op = Concat(name=name, inputs=tuple(piece.source for piece in pieces))
                sources, channels = [p.layout for p in pieces], [p.channels for p in pieces]
                self._add(table.ConcatStep(op, sources, self.shapes[name], self.core, channels))
            else:
                self._gather(name, view)
            del self._views[name]
        return self._aliases.get(name, name)

    def _dense(self, name: str) -> str:
        """As ``_real``, with the channels in order."""
        name = self._real(name)
        return name if self.layouts[name].is_dense else self._in_order(name)

    def output(self, name: str) -> str:
        """The name of a value that holds these channels as words, for the host to read."""
        name = self._real(name)
        return self._in_order(name) if name in self.pictures else name

    def _in_order(self, name: str) -> str:
        copy = f"{name} (in order)"
        if copy not in self.layouts:
            self.shapes[copy] = self.shapes[name]
            self._gather(copy, self._view(name))
        return copy

    def _gather(self, name: str, view: View) -> None:
        """Have the array pick out each channel, with a weight of one."""
        distinct = {channel: n for n, channel in enumerate(dict.fromkeys(view))}
        pieces = pieces_of(list(distinct), self.layouts)
        picks = torch.tensor([distinct[channel] for channel in view])
        zeros = torch.zeros(len(view), dtype=torch.int32)
        weight = torch.ones((len(view), 1, 1, 1), dtype=torch.int8)
        op = Conv(name=name, inputs=(pieces[0].source,), weight=weight, bias=zeros, shift=zeros)
        if len(pieces) == 1:
            sources = [pieces[0].layout]
            self._add(BandedStep(op, sources, self.shapes[name], self.core, picks[:, None]))
        else:
            weight = torch.eye(len(distinct), dtype=torch.int8)[picks, :, None, None]
            self._convolve(replace(op, weight=weight), pieces)
