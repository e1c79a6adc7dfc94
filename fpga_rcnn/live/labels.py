"""Class names as the small pictures that the display copies above each box."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from compiler.errors import UserError
from compiler.job import Segment
from fpga_rcnn.images.drawing import COLOURS
from rtl.io.live import scene
from rtl.isa.transfer import BEAT_BYTES

MOST_COLUMNS = scene.LABEL_WORDS - scene.FIRST_COLUMN_WORD
BLANK_ROWS = 2
"""At the top of the font's cell."""


def colour_of(label: int) -> tuple[int, ...]:
    """Red, green and blue, from 0 to 7. They are the colours that ``detect`` draws with."""
    return tuple(level >> 5 for level in ImageColor.getrgb(COLOURS[(label - 1) % len(COLOURS)]))


def lettering(name: str, label: int) -> np.ndarray:
    """Rows of ink and no ink. A name that the font has not is shown by its number."""
    text = " ".join(name.split())
    if not (text and text.isprintable() and max(map(ord, text)) < 256):
        text = f"class {label}"
    font, text = ImageFont.load_default_imagefont(), text[:MOST_COLUMNS]
    picture = Image.new("1", (min(int(font.getlength(text)) + 2, MOST_COLUMNS), scene.LABEL_BITS))
    ImageDraw.Draw(picture).text((1, -BLANK_ROWS), text, 1, font)
    return np.array(picture)


def labels(classes: Sequence[str]) -> Segment:
    if len(classes) >= scene.LABELS:
        raise UserError(f"the display knows at most {scene.LABELS - 1} classes, not {len(classes)}")
    words = np.zeros((len(classes) + 1, scene.LABEL_WORDS), "<u2")
    for label, name in enumerate(classes, 1):
        red, green, blue = colour_of(label)
        columns = (1 << np.arange(scene.LABEL_BITS)) @ lettering(name, label)
        words[label, scene.COLOUR_WORD] = red << 6 | green << 3 | blue
        words[label, scene.WIDTH_WORD] = len(columns)
        words[label, scene.FIRST_COLUMN_WORD :][: len(columns)] = columns
    return Segment(scene.LABEL_MEMORY * BEAT_BYTES, words.tobytes())
