"""Commands for a one-stage head, whose logits need never be on chip all at once.

Each level is a step of its own, which can take its rows as the convolutions make them. All of them
gather into one list in the shared words, and a last step sorts and suppresses that.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from compiler.box_lists import list_shape
from compiler.errors import UserError
from compiler.graph import Graph, Op, Shape
from compiler.lowering.boxes import (
    COMMAND_CYCLES,
    DECODE_CYCLES,
    READ_CYCLES,
    BoxStep,
    Timed,
    command,
    grid_fields,
    load,
)
from compiler.lowering.layout import Layout, Operand, Region, ceil_div
from compiler.lowering.step import Places, Step
from compiler.ops.heads import MIN_SIZE, OneStage
from rtl.config import CoreConfig
from rtl.isa import boxes as isa
from rtl.isa.boxes import Operation, Scoring, Source
from rtl.isa.encoding import Fields

PASSING_SHARE = 0.05
USUAL_CANDIDATES = 150
"""How many anchors usually pass the gate, and reach NMS. Only estimates rest on these."""


@dataclass(frozen=True, kw_only=True, eq=False)
class _Part(Op):
    head: OneStage

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        raise TypeError("only the whole head has a value")


@dataclass(frozen=True, kw_only=True, eq=False)
class Gather(_Part):
    """One level. Its inputs are its maps, the image size, and the level before if there is one.

    Nothing is written to its result, whose rows only tell the scheduler how far it has come.
    """

    level: int

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(1, inputs[0].rows, 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Choose(_Part):
    """The head's result, from its last level."""

    def shape(self, *inputs: Shape) -> Shape:
        return list_shape(self.head.limit)


def by_level(graph: Graph) -> Graph:
    """The graph with any one-stage head in parts, each as early as its inputs allow."""
    heads = [op for op in graph.ops if isinstance(op, OneStage)]
    if not heads:
        return graph
    (head,) = heads
    ops, before = list(graph.ops), list[str]()
    for level, maps in enumerate(head.by_level(head.inputs)):
        inputs = (*maps, head.inputs[0], *before)
        before = [f"{head.name} (level {level})"]
        place = max((n + 1 for n, op in enumerate(ops) if op.name in inputs), default=0)
        ops.insert(place, Gather(name=before[0], inputs=inputs, head=head, level=level))
    ops[ops.index(head)] = Choose(name=head.name, inputs=tuple(before), head=head)
    return replace(graph, ops=tuple(ops))


class GatherStep(BoxStep):
    splits_rows = True
    allows_gaps = True

    def __init__(
        self, op: Gather, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        if not core.general_layers:
            raise UserError(f"{op.head.name}: this board's core cannot decode a one-stage head")
        super().__init__(op, sources, shape, core)
        head = self._head = op.head
        self._grid, self._tables = head.levels[op.level]
        self._maps = len(head.by_level(head.inputs)[op.level])
        self.shared_words = 2 * head.top_k

        sweeps = 3 if head.scoring == Scoring.SOFTMAX else 1
        passing = READ_CYCLES * (sweeps * head.rivals + 3 * head.box_channels) + DECODE_CYCLES
        cell = READ_CYCLES * self._gate_reads(0) + PASSING_SHARE * passing
        self._shape_cycles = round(sources[0].columns * cell)

    def needs(self, tile: Region) -> Sequence[Region]:
        wholes = [source.whole for source in self.sources]
        rows = [whole._replace(rows=tile.rows) for whole in wholes[: self._maps]]
        return [*rows, *wholes[self._maps :]]

    def constants(self) -> bytes:
        tables = self._pack(isa.TABLE_ENTRY, torch.stack(self._tables, dim=1))
        return tables + self._pack(isa.HALF_EXTENTS, self._grid.halves)

    def cycles(self, tile: Region) -> int:
        return len(tile.rows) * len(self._grid.halves) * (COMMAND_CYCLES + self._shape_cycles)

    def _gate_reads(self, shape: int) -> int:
        """No score is above its objectness, so that alone is enough to judge by."""
        head, lanes = self._head, self.core.lanes
        if head.scoring == Scoring.OBJECTNESS:
            return 1
        return 1 + ceil_div(shape * head.rivals % lanes + head.classes, lanes)

    def _plan(self, tile: Region, places: Places) -> Iterator[Timed]:
        head, shapes = self._head, len(self._grid.halves)
        if tile.rows.start == 0:
            yield load(Operation.TABLES, places.constants, isa.TABLE_ENTRIES)
            yield load(Operation.SHAPES, places.constants + isa.TABLE_ENTRIES, shapes)
        for row in tile.rows:
            for shape in range(shapes):
                yield command(
                    Operation.GATHER,
                    self._shape_cycles,
                    source=Source.HEAD if head.scoring == Scoring.SOFTMAX else Source.RPN,
                    count=self.sources[0].columns,
                    target=places.shared,
                    target_stride=head.top_k,
                    limit=head.top_k,
                    details={"cells": self._cells(places.sources, row, shape)},
                )

    def _cells(self, sources: Sequence[Operand], row: int, shape: int) -> Fields:
        def byte(source: Operand, channels: int) -> Fields:
            block, lane = divmod(shape * channels, self.core.lanes)
            return {"address": source.address(row, block), "lane": lane}

        head, logits = self._head, byte(sources[1], self._head.rivals)
        return {
            "grid": grid_fields(isa.MAX_SHAPES, 1 << isa.GRID_BITS, self._grid.stride),
            "image_size": sources[self._maps].address(),
            "min_size": MIN_SIZE,
            "row": row,
            "shape_index": shape,
            "lead": logits if head.scoring == Scoring.SIGMOID else byte(sources[2], 1),
            "logits": logits,
            "deltas": byte(sources[0], head.box_channels),
            "gate_reads": self._gate_reads(shape),
            "classes": head.classes,
            "rivals": head.rivals,
            "scoring": head.scoring,
            "bins": head.bins,
            "moves_by_stride": head.moves_by_stride,
            "min_score": head.min_score,
            "fresh": self.op.level == row == shape == 0,
        }


class ChooseStep(BoxStep):
    def __init__(
        self, op: Choose, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op.head, sources, shape, core)
        self.inputs = op.inputs
        self.shared_words = self.workspace_words = 2 * op.head.top_k

    def _plan(self, tile: Region, places: Places) -> Iterator[Timed]:
        slots = self.op.top_k
        return self._select_from_list(
            places.shared,
            slots,
            places.workspace,
            places.target,
            gathered=min(slots, USUAL_CANDIDATES),
        )


STEPS: dict[type[Op], Callable[[Any, Sequence[Layout], Shape, CoreConfig], Step]] = {
    Gather: GatherStep,
    Choose: ChooseStep,
}
