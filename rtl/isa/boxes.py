"""The box engine's commands, and the words that it reads and writes.

The engine runs one command at a time, in order. Its tables, the number of candidates that were last
written, and the ranks of those that it has gathered stay from one command to the next. Boxes and
candidates take the low eight bytes of a scratchpad word.
"""

import enum

from amaranth.hdl import signed
from amaranth.lib import data

from rtl.isa.operands import ADDRESS_BITS

CORNER_BITS = 16
CORNER_FRACTION_BITS = 4
SCORE_BITS = 16
LABEL_BITS = 7
COUNT_BITS = 16
MOVE_FRACTION_BITS = 13
GROWTH_FRACTION_BITS = 11
THRESHOLD_BITS = 15
TABLE_ENTRIES = 256
MAX_KEPT = 3072
MAX_GATHERED = 1024
RANK_BITS = 10
"""How many of a score's upper bits decide whether it is among the best that are gathered."""
MAX_BINS = 32

ANCHOR_BITS = 20
GRID_BITS = 12
"""A grid has at most ``2**GRID_BITS`` rows, and as many columns."""
INDEX_BITS = 29
STRIDE_BITS = 14
MAX_SHAPES = 32


def box_layout(bits: int) -> data.StructLayout:
    return data.StructLayout(dict.fromkeys(("x1", "y1", "x2", "y2"), signed(bits)))


BOX = box_layout(CORNER_BITS)
"""Row 0 of a box list."""
BOX_NOTE = data.StructLayout({"score": SCORE_BITS, "label": 16, "used": 8})
"""Row 1 of a box list."""
IMAGE_SIZE = data.StructLayout({"width": CORNER_BITS, "height": CORNER_BITS})

TABLE_ENTRY = data.StructLayout({"score": SCORE_BITS, "move": signed(18), "growth": 17})
"""``score`` is looked up by how far a logit is below the top one; the others by a delta.

Where sides are given as bins, ``growth`` is instead the power of a bin that far below the top one.
"""

HALF_EXTENTS = data.StructLayout({"x": ANCHOR_BITS - 2, "y": ANCHOR_BITS - 2})
"""One row of the anchor generator's table."""

GRID = data.StructLayout(
    {
        "shapes": range(MAX_SHAPES + 1),
        "row_length": range((MAX_SHAPES << GRID_BITS) + 1),
        "stride_x": STRIDE_BITS,
        "stride_y": STRIDE_BITS,
        "origin": STRIDE_BITS,
        "clamp": 1,
        "width": ANCHOR_BITS - 1,
        "height": ANCHOR_BITS - 1,
    }
)
"""Cells centred on ``origin + index * stride``; ``row_length`` is ``shapes`` times the columns."""

CANDIDATE = data.StructLayout(
    {
        "score": SCORE_BITS,
        "logit": 8,
        "channel": 8,
        "index": COUNT_BITS,
        "deltas": ADDRESS_BITS,
    }
)
"""A box not yet decoded: its anchor shape or class, its anchor or list column, its deltas' word."""

THRESHOLD = data.StructLayout(
    {"numerator": THRESHOLD_BITS, "sum": THRESHOLD_BITS + 1, "inclusive": 1}
)
"""An IoU as a fraction, with ``sum`` its numerator plus its denominator."""

TENSOR = data.StructLayout({"address": ADDRESS_BITS, "row_step": ADDRESS_BITS})
"""Words of [row][block][column]; ``row_step`` is from a row's last cell to the next row's first."""


class Operation(enum.IntEnum):
    TABLES = 0
    """Load ``count`` words of ``TABLE_ENTRY``."""
    SHAPES = 1
    """Load ``count`` words of ``HALF_EXTENTS``."""
    ANCHORS = 2
    """Write ``count`` anchors from index ``first`` on, as four 32-bit numbers each."""
    COLLECT = 3
    """Write the source's first ``limit`` candidates to ``target``."""
    SORT = 4
    """The same by falling ``key``; those with equal keys keep their order."""
    SELECT = 5
    """Decode, filter and suppress ``count`` candidates, into a list of ``limit`` boxes."""
    GATHER = 6
    """Score and decode a row of ``count`` cells, into a list that keeps the best ``limit``.

    The list is in no order, and its unused slots are not written. The source must be ``HEAD`` for
    softmax, and otherwise ``RPN``. A core without general layers lacks this command.
    """


class Source(enum.IntEnum):
    """Where candidates come from or, for ``SELECT``, where they first came from."""

    WORDS = 0
    """``count`` words, as they are."""
    LIST = 1
    """``count`` words of ``BOX_NOTE``. Their boxes are taken as they are."""
    RPN = 2
    """One for each channel of ``count`` cells of logits, decoded against its anchor."""
    HEAD = 3
    """The same by softmax and without channel 0, decoded against its cell's box."""


class Key(enum.IntEnum):
    """Which byte of a ``CANDIDATE`` to sort by."""

    SCORE_LOW = 0
    SCORE_HIGH = 1
    LOGIT = 2


SCAN = data.StructLayout(
    {
        "key": Key,
        "source": TENSOR,
        "deltas": TENSOR,
        "columns": GRID_BITS + 1,
        "channels": LABEL_BITS + 1,
        "min_score": SCORE_BITS + 1,
    }
)
"""What to read, for loading, collecting and sorting. Plain words are a channel of one column."""

SELECTION = data.StructLayout(
    {
        "grid": GRID,
        "image_size": ADDRESS_BITS,
        "min_size": CORNER_BITS - 1,
        "candidates": ADDRESS_BITS,
        "boxes": ADDRESS_BITS,
        "suppress": 1,
        "threshold": THRESHOLD,
    }
)


class Scoring(enum.IntEnum):
    """How a one-stage head scores a class, and what it means by a cell's *lead* logit."""

    SIGMOID = 0
    """By the table alone. The lead is the first class's logit."""
    OBJECTNESS = 1
    """By the table, times the table's entry for the lead."""
    SOFTMAX = 2
    """By softmax over the rivals and the lead, which is the background."""


BYTE = data.StructLayout({"address": ADDRESS_BITS, "lane": 4})
"""Where a byte lies."""

CELLS = data.StructLayout(
    {
        "grid": GRID,
        "image_size": ADDRESS_BITS,
        "min_size": CORNER_BITS - 1,
        "row": GRID_BITS,
        "shape_index": range(MAX_SHAPES),
        "lead": BYTE,
        "logits": BYTE,
        "deltas": BYTE,
        "gate_reads": 5,
        "classes": LABEL_BITS,
        "rivals": LABEL_BITS,
        "scoring": Scoring,
        "bins": range(MAX_BINS + 1),
        "moves_by_stride": 1,
        "min_score": SCORE_BITS + 1,
        "fresh": 1,
    }
)
"""One anchor shape along one row of a one-stage head. It begins as ``SELECTION`` does.

The grid must have as many shapes and columns as any can, and anchors are centred in their cells.
Each ``BYTE`` is the first cell's first. A cell is looked into only if its lead, or one of its first
``gate_reads - 1`` words of logits, could pass. The ``classes`` are the first of the ``rivals``.
With no ``bins`` there are four deltas. ``fresh`` empties the list first.
"""

BOXES = data.StructLayout(
    {
        "operation": Operation,
        "source": Source,
        "count": COUNT_BITS,
        "recount": 1,
        "target": ADDRESS_BITS,
        "target_stride": ADDRESS_BITS,
        "limit": COUNT_BITS,
        "details": data.UnionLayout(
            {
                "scan": SCAN,
                "selection": SELECTION,
                "cells": CELLS,
                "anchors": data.StructLayout({"grid": GRID, "first": INDEX_BITS}),
            }
        ),
    }
)
"""``target_stride`` parts a list's two rows or, with 8 lanes, an anchor's two blocks.

With ``recount``, ``count`` is the number of candidates that were last written.
"""
