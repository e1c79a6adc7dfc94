"""Commands for the box engine."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from compiler.box_lists import iou_fraction
from compiler.graph import Shape
from compiler.lowering.layout import Layout, Operand, Region
from compiler.lowering.step import Command, Places, Step
from compiler.ops.boxes import HEAD_TOP_K, Detect, Nms, Propose
from rtl.config import CoreConfig
from rtl.isa.boxes import BOXES, HALF_EXTENTS, TABLE_ENTRIES, TABLE_ENTRY, Key, Operation, Source
from rtl.isa.encoding import Fields, pack
from rtl.isa.header import Engine

COMMAND_CYCLES = 40
READ_CYCLES = 2
SWEEP_CYCLES = 300
DECODE_CYCLES = 75
CANDIDATES_PER_BOX = 3
"""How many are usually decoded for each box that is kept. Only estimates rest on it."""


class Timed(NamedTuple):
    fields: Fields
    cycles: int


def command(operation: Operation, cycles: int, **fields: Any) -> Timed:
    return Timed({"operation": operation, **fields}, COMMAND_CYCLES + cycles)


def _words(address: int) -> Fields:
    return {"source": {"address": address, "row_step": 1}, "columns": 1, "channels": 1}


def load(operation: Operation, address: int, count: int) -> Timed:
    return command(operation, READ_CYCLES * count, count=count, details={"scan": _words(address)})


def _logits(logits: Operand, deltas: Operand, channels: int, min_score: int) -> Fields:
    source, deltas_fields = (
        {"address": tensor.address(), "row_step": tensor.row_stride - tensor.columns + 1}
        for tensor in (logits, deltas)
    )
    return {
        "source": source,
        "deltas": deltas_fields,
        "columns": logits.columns,
        "channels": channels,
        "min_score": min_score,
    }


def _sort(source: Source, scan: Fields, key: Key, items: int, **fields: Any) -> Timed:
    cycles = 2 * (SWEEP_CYCLES + READ_CYCLES * items)
    details = {"scan": {**scan, "key": key}}
    return command(Operation.SORT, cycles, source=source, details=details, **fields)


def _sort_by_score(candidates: int, spare: int, most: int, usual: int) -> Iterator[Timed]:
    """Two passes over the candidates that were last written, which end where they began."""
    passes = (Key.SCORE_LOW, candidates, spare), (Key.SCORE_HIGH, spare, candidates)
    for key, start, end in passes:
        yield _sort(Source.WORDS, _words(start), key, usual, recount=1, target=end, limit=most)


def grid_fields(shapes: int, columns: int, stride: Sequence[int]) -> Fields:
    row_length = shapes * columns
    return {
        "shapes": shapes,
        "row_length": row_length,
        "stride_x": stride[0],
        "stride_y": stride[1],
    }


def _shape(layout: Layout) -> Shape:
    return Shape(len(layout.slots), layout.rows, layout.columns)


class BoxStep(Step):
    engine = Engine.BOXES

    @abstractmethod
    def _plan(self, tile: Region, places: Places) -> Iterator[Timed]: ...

    def commands(self, tile: Region, places: Places) -> Iterator[Command]:
        return (Command(BOXES, timed.fields) for timed in self._plan(tile, places))

    def cycles(self, tile: Region) -> int:
        *sources, target = (
            Operand(0, layout.whole, layout.columns) for layout in (*self.sources, self.result)
        )
        return sum(timed.cycles for timed in self._plan(tile, Places(sources, target, 0, 0)))

    def _pack(self, layout: Any, rows: torch.Tensor) -> bytes:
        """A word for each row, whose columns are the layout's fields."""
        names = [name for name, _ in layout]
        words = (pack(layout, dict(zip(names, row, strict=True))) for row in rows.tolist())
        return b"".join(word.to_bytes(self.core.lanes, "little") for word in words)

    def _select(
        self,
        source: Source,
        target: int,
        stride: int,
        limit: int,
        usual: int,
        suppress: bool = True,
        **selection: Any,
    ) -> Timed:
        numerator, denominator, inclusive = iou_fraction(self.op.iou)
        threshold = {"numerator": numerator, "sum": numerator + denominator, "inclusive": inclusive}
        return command(
            Operation.SELECT,
            SWEEP_CYCLES + usual * DECODE_CYCLES,
            source=source,
            recount=1,
            target=target,
            target_stride=stride,
            limit=limit,
            details={"selection": {**selection, "suppress": suppress, "threshold": threshold}},
        )

    def _select_from_list(
        self,
        boxes: int,
        slots: int,
        workspace: int,
        target: Operand,
        *,
        suppress: bool = True,
        gathered: int = 0,
    ) -> Iterator[Timed]:
        """Takes two words of workspace for each slot.

        If the list was gathered, the engine knows its length, and ``gathered`` is a guess at it.
        """
        usual = gathered or slots
        yield command(
            Operation.COLLECT,
            SWEEP_CYCLES + READ_CYCLES * usual,
            source=Source.LIST,
            count=slots,
            recount=bool(gathered),
            target=workspace,
            limit=slots,
            details={"scan": _words(boxes + slots)},
        )
        yield from _sort_by_score(workspace, workspace + slots, slots, usual)
        # A list is not clipped, so any word will do for the image size.
        where = {"candidates": workspace, "boxes": boxes, "image_size": boxes}
        limit = self.op.limit
        yield self._select(
            Source.LIST, target.address(), target.row_stride, limit, limit, suppress, **where
        )


class AnchorsStep(BoxStep):
    splits_rows = True

    def constants(self) -> bytes:
        return self._pack(HALF_EXTENTS, self.op.halves)

    def cycles(self, tile: Region) -> int:
        return len(tile.rows) * (2 * COMMAND_CYCLES + self.result.row_words)

    def _plan(self, tile: Region, places: Places) -> Iterator[Timed]:
        op, columns = self.op, self.result.columns
        grid = {**grid_fields(len(op.halves), op.columns, op.stride), "origin": op.origin}
        if op.bounds:
            grid |= {"clamp": 1, "width": op.bounds[0], "height": op.bounds[1]}
        yield load(Operation.SHAPES, places.constants, len(op.halves))
        for row in tile.rows:
            yield command(
                Operation.ANCHORS,
                COMMAND_CYCLES + self.result.row_words,
                count=columns,
                target=places.target.address(row),
                target_stride=columns,
                details={"anchors": {"grid": grid, "first": row * columns}},
            )


class NmsStep(BoxStep):
    def __init__(self, op: Nms, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> None:
        super().__init__(op, sources, shape, core)
        self.workspace_words = 2 * sources[0].columns

    def _plan(self, tile: Region, places: Places) -> Iterator[Timed]:
        boxes = places.sources[0]
        return self._select_from_list(
            boxes.address(), boxes.columns, places.workspace, places.target
        )


class ProposeStep(BoxStep):
    """Levels are selected one by one. If there are several, their lists are then merged."""

    def __init__(
        self, op: Propose, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        # Only the image's shape matters, so the scheduler is not asked to bring it on chip.
        super().__init__(op, sources[1:], shape, core)
        self.inputs = op.inputs[1:]
        self._image = _shape(sources[0])
        self._grids = [_shape(logits) for logits in sources[2::2]]
        self._top = [min(op.top_k, math.prod(grid)) for grid in self._grids]
        self._kept = [min(op.limit, top) for top in self._top]
        self._slots = sum(self._kept) if len(self._grids) > 1 else 0
        self.workspace_words = 2 * self._slots + max(2 * self._slots, *self._top)

    def constants(self) -> bytes:
        return b"".join(
            self._pack(TABLE_ENTRY, tables.T) + self._pack(HALF_EXTENTS, halves)
            for tables, halves in zip(self.op.tables, self.op.halves, strict=True)
        )

    def _plan(self, tile: Region, places: Places) -> Iterator[Timed]:
        op, (image_size, *tensors) = self.op, places.sources
        lists, candidates = places.workspace, places.workspace + 2 * self._slots
        for n, (grid, top) in enumerate(zip(self._grids, self._top, strict=True)):
            tables = places.constants + n * (TABLE_ENTRIES + grid.channels)
            yield load(Operation.TABLES, tables, TABLE_ENTRIES)
            yield load(Operation.SHAPES, tables + TABLE_ENTRIES, grid.channels)
            scan = _logits(tensors[2 * n], tensors[2 * n + 1], grid.channels, op.min_score)
            extent = {"count": grid.rows * grid.columns, "target": candidates, "limit": top}
            yield _sort(Source.RPN, scan, Key.LOGIT, math.prod(grid), **extent)
            if self._slots:
                target = lists + sum(self._kept[:n]), self._slots, self._kept[n]
            else:
                target = places.target.address(), places.target.row_stride, op.limit
            yield self._select(
                Source.RPN,
                *target,
                min(top, CANDIDATES_PER_BOX * op.limit),
                candidates=candidates,
                image_size=image_size.address(),
                min_size=op.min_size,
                grid=grid_fields(grid.channels, grid.columns, op.stride(self._image, grid)),
            )
        if self._slots:
            yield from self._select_from_list(
                lists, self._slots, candidates, places.target, suppress=False
            )


class DetectStep(BoxStep):
    def __init__(
        self, op: Detect, sources: Sequence[Layout], shape: Shape, core: CoreConfig
    ) -> None:
        super().__init__(op, sources, shape, core)
        possible = op.most_candidates(*map(_shape, sources))
        self._most, self._all_fit = min(possible, HEAD_TOP_K), possible <= HEAD_TOP_K
        self.workspace_words = 2 * self._most

    def constants(self) -> bytes:
        return self._pack(TABLE_ENTRY, self.op.tables[0].T)

    def _plan(self, tile: Region, places: Places) -> Iterator[Timed]:
        op, (proposals, image_size, logits, deltas) = self.op, places.sources
        classes, candidates = _shape(self.sources[2]).channels, places.workspace
        usual = min(self._most, proposals.columns)
        yield load(Operation.TABLES, places.constants, TABLE_ENTRIES)
        scan = _logits(logits, deltas, classes, op.min_score)
        reads = 3 * classes * proposals.columns
        extent = {"count": proposals.columns, "target": candidates, "limit": self._most}
        if self._all_fit:
            cycles, details = SWEEP_CYCLES + READ_CYCLES * reads, {"scan": scan}
            yield command(Operation.COLLECT, cycles, source=Source.HEAD, details=details, **extent)
        else:
            yield _sort(Source.HEAD, scan, Key.SCORE_HIGH, reads, **extent)
        yield from _sort_by_score(candidates, candidates + self._most, self._most, usual)
        yield self._select(
            Source.HEAD,
            places.target.address(),
            places.target.row_stride,
            op.limit,
            usual,
            candidates=candidates,
            boxes=proposals.address(),
            image_size=image_size.address(),
            min_size=op.min_size,
        )
