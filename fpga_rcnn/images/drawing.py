"""Labelled boxes on a picture."""

from collections.abc import Sequence
from functools import cache, lru_cache

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from fpga_rcnn.detector import Detections

COLOURS = ("#ffd60a", "#4cc9f0", "#80ed99", "#ff8fab", "#ff9f1c", "#c8a2ff", "#2ee6d6", "#f4f1de")

_font = lru_cache(64)(ImageFont.truetype)


def draw_detections(
    image: Image.Image, found: Detections, classes: Sequence[str], ids: Sequence[int] | None = None
) -> Image.Image:
    """A copy of the picture with the boxes on it, coloured by track or else by class."""
    canvas = image.copy()
    draw = ImageDraw.Draw(canvas)
    size = (image.width * image.height) ** 0.5 / 32
    if found.labels:
        # Captions must not bury a large picture's small objects.
        size = min(size, float((found.boxes[:, 2:] - found.boxes[:, :2]).amax(1).median()) / 4)
    size = max(11, round(size))
    line = max(2, size // 6)
    colours = [_colour(index) for index in ids or map(classes.index, found.labels)]
    notes = [f"#{track}" for track in ids] if ids else [f"{x:.2f}" for x in found.scores.tolist()]
    items = list(zip(found.boxes.tolist(), found.labels, notes, colours, strict=True))
    for box, _, _, colour in items:
        draw.rectangle(box, outline=colour, width=line)
    # Captions go over every box, and the best goes on top.
    for (x, y, _, _), name, note, colour in reversed(items):
        shown = caption_for(name, classes)
        font, caption = _font(str(font_for(shown)), size), f"{shown} {note}"
        width, height = font.getlength(caption) + 2 * line, size + 2 * line
        x, y = max(min(x, image.width - width), 0), max(y - height, 0)
        draw.rectangle((x, y, x + width, y + height), fill=colour)
        draw.text((x + line, y + height / 2), caption, "black", font, anchor="lm")
    return canvas


def caption_for(name: str, classes: Sequence[str]) -> str:
    """A name that no font has is shown by number."""
    return " ".join(name.split()) if font_for(name) else f"class {classes.index(name) + 1}"


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


@cache
def font_for(text: str) -> str | None:
    """A font with every character of ``text``: matplotlib's own, or else an installed one."""
    own = f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    # Last Resort has a placeholder for every character.
    installed = {f.fname for f in font_manager.fontManager.ttflist if "Last Resort" not in f.name}
    wanted = {ord(character) for character in "".join(text.split()) + "0."}
    for path in (own, *sorted(installed)):
        try:
            if wanted <= FT2Font(path).get_charmap().keys():
                return path
        except OSError:
            continue  # matplotlib's list outlives fonts that are uninstalled.
    return None
