"""What the pooling engine's parts hand to each other."""

from typing import Any

from amaranth.hdl import Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In

from rtl.isa.operands import ADDRESS_BITS
from rtl.isa.pool import FRACTION_BITS, MAX_BOX_CELLS, MAX_WINDOWS, POOL

CORNERS = data.ArrayLayout(signed(16), 4)
"""x1, y1, x2, y2."""
CELL = signed(13)
"""Holds any box's cells, so none wraps round into the map."""
MORE = range(-1, MAX_BOX_CELLS)
BIN_INDEX = range(-1, MAX_WINDOWS)
WEIGHT_BITS = FRACTION_BITS + 1

BOX = data.StructLayout({"target": ADDRESS_BITS, "blank": 1})
"""Where a box's first word goes, and whether it is an unused slot of RoIAlign."""

SPAN = data.StructLayout({"first": CELL, "more": MORE, "fraction": FRACTION_BITS})
"""``more + 2`` cells along one axis: a bin, or the neighbours of one of RoIAlign's samples."""

SPAN_ADDRESS = data.StructLayout({"sample": 1, "index": range(MAX_WINDOWS), "bank": 1})

SPAN_WRITE = data.StructLayout({"columns": 1, "rows": 1, "address": SPAN_ADDRESS, "span": SPAN})
"""A span for the table of ``columns`` or that of ``rows``; with neither, nothing."""

BIN = data.StructLayout({"block": ADDRESS_BITS, "target": ADDRESS_BITS, "last": 1})
"""The address of a block's first cell, where the result goes, and whether this completes it."""

PATCH = data.StructLayout({"rows": SPAN, "columns": SPAN, "bin": BIN})

TAP_AXIS = data.StructLayout({"cell": CELL, "fraction": FRACTION_BITS, "far": 1})
"""``far`` is set past the span's first cell."""

TAP = data.StructLayout({"row": TAP_AXIS, "column": TAP_AXIS, "bin": BIN})
"""One cell of a patch. It may lie outside the map."""

TAG = data.StructLayout({"box": 1, "last": 1, "weight": WEIGHT_BITS, "target": ADDRESS_BITS})
"""What a word is for: it is a ``box``, or one of the cells of the bin that goes to ``target``."""


def axis_layout(general_layers: bool) -> data.StructLayout:
    """A box's side from corner to corner, in cells, or for RoIAlign in sixteenths of one."""
    fraction = FRACTION_BITS if general_layers else 0
    return data.StructLayout(
        {
            "first": signed(CELL.width + fraction),
            "length": range((MAX_BOX_CELLS << fraction) + general_layers),
            "box": BOX,
        }
    )


class Part(wiring.Component):
    """A part of the engine. ``command`` must hold still while it works."""

    def __init__(self, ports: dict[str, Any], *, general_layers: bool) -> None:
        self.general_layers = general_layers
        super().__init__({"command": In(POOL), **ports})
        mode = Value.cast(self.command.mode)
        self.align, self.window = mode if general_layers else Value.cast(0).replicate(2)
