"""What a host tells the camera and the display, for both the hardware and the driver."""

from typing import Any

from amaranth.hdl import Cat, Const, Value
from amaranth.lib import data

from rtl.io.memory import ADDRESS_BITS
from rtl.lib.ports import BURST_BEATS

CAMERA_COLUMNS, CAMERA_ROWS = 640, 480
PICTURE_COLUMNS, PICTURE_ROWS = 320, 240
"""What is kept for the display, in RGB565. It shows each pixel twice each way."""

SLOTS = 5
"""For the frames being captured, waiting, being run, finished, and on show."""
SLOT_BITS = 3
MOST_BOXES = 32
SCALE_FRACTION_BITS = 16

MODE = data.StructLayout({"camera": 1, "display": 1})

SLOT = data.StructLayout(
    {
        "entry": ADDRESS_BITS - (BURST_BEATS - 1).bit_length(),
        "input": ADDRESS_BITS,
        "boxes": ADDRESS_BITS,
    }
)
"""``entry`` counts bursts. ``input`` is the beat at which the camera's first pixel belongs."""

SCENE = data.StructLayout(
    {
        "slots": data.ArrayLayout(SLOT, SLOTS),
        "columns": range(CAMERA_COLUMNS + 1),
        "rows": range(CAMERA_ROWS + 1),
        "row_beats": 10,
        "grey": 1,
        "scales": data.ArrayLayout(SCALE_FRACTION_BITS, 2),
        "boxes": range(MOST_BOXES + 1),
        "notes": 16,
        "least_score": 16,
    }
)
"""The camera's frame is scaled to ``columns`` by ``rows``. Up to ``boxes`` boxes are drawn; the
score and label of each lie ``notes`` beats after its corners. ``scales`` take x and y from
sixteenths of the model's pixels to the picture. Change it only with ``MODE`` off."""

LABEL_WORDS = 128
LABEL_BITS = 9
COLOUR_WORD, WIDTH_WORD, FIRST_COLUMN_WORD = 4, 5, 6
"""A label is 16-bit words, of which the low 9 bits count: room for a box's corners, its colour as
RGB333, the name's width, and a word for each column of the name, with the top pixel lowest."""
LABELS = 1024

_PLACE = data.StructLayout({"beat": 7, "row": 8, "slot": SLOT_BITS})
DISPLAY_MEMORY = (1 << ADDRESS_BITS) - (1 << _PLACE.size)
"""The beat from which the pictures lie, a row of theirs to a row of the SDRAM; then the labels."""
LABEL_MEMORY = DISPLAY_MEMORY + (SLOTS << _PLACE["slot"].offset)


def picture_row(slot: Any, row: Any) -> Value:
    top = Const(-1, ADDRESS_BITS - _PLACE.size)
    return Cat(Const(0, _PLACE["beat"].width), row[: _PLACE["row"].width], slot, top)
