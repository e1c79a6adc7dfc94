"""The command of the pooling engine."""

from enum import IntEnum

from amaranth.lib import data

from rtl.isa.operands import ADDRESS_BITS, VIEW

BOXES_PER_ROW = 16
MAX_BOX_CELLS = 256
MAX_ROI_BINS = 16
MAX_WINDOWS = 128
"""Most sliding windows along each axis of one command."""
MAX_MAP_ROWS = 256
FRACTION_BITS = 4
"""Of a box's corners in pixels, and of RoIAlign's positions in cells."""
AREA_SHIFT = 12
AREA_BITS = 20


class PoolMode(IntEnum):
    """Bit 0 says RoIAlign and bit 1 says windows; both need a core with general layers."""

    ROI_MAX = 0
    ROI_ALIGN = 1
    WINDOW_MAX = 2


POOL_AXIS = data.StructLayout({"cells": 11, "bins": 8, "kernel": 4, "stride": 4, "padding": 4})
"""The size of the map and of the output along one axis. The rest describes sliding windows."""

POOL = data.StructLayout(
    {
        "mode": PoolMode,
        "source": VIEW,
        "rows": POOL_AXIS,
        "columns": POOL_AXIS,
        "blocks": 12,
        "zero": 8,
        "target": ADDRESS_BITS,
        "steps": data.StructLayout(
            dict.fromkeys(("column", "row", "block", "box_row"), ADDRESS_BITS)
        ),
        "boxes": ADDRESS_BITS,
        "box_count": 13,
        "shift": 4,
        "two_samples": 1,
        "least_area": AREA_BITS,
        "greatest_area": AREA_BITS,
    }
)
"""Pool ``blocks`` blocks of a map into ``rows.bins`` x ``columns.bins`` bins, once for each box.

Only cells of the map are read, and a bin with none is ``zero``. Each box's words are written block
by block and row by row. The address moves on by ``steps.column`` within a row, ``steps.row`` after
a row and ``steps.block`` after a block, modulo 2**16. The first box starts at ``target``, and each
other one word after the last, or ``steps.box_row`` after it if it starts a row of boxes.

From ``boxes`` on, the low bytes of ``box_count`` words, at least one, are x1, y1, x2, y2 as signed
16-bit numbers. Boxes of zeros fill up the last row. Corners are divided by ``2**shift``, rounding
half away from zero, to give cells, or sixteenths of a cell for RoIAlign. A box is passed over
unless ``width * height >> AREA_SHIFT`` is from ``least_area`` to ``greatest_area``. A core without
general layers takes every box, steps 16 words between bins, and takes no source in a ring.

RoIAlign takes one sample on each axis of a bin, or ``two_samples``. A box of zeros is ``zero``.

``WINDOW_MAX`` has no boxes: bin n covers ``kernel`` cells from ``n * stride - padding``.
"""
