"""Labelled boxes on a picture."""

from collections.abc import Sequence
from functools import cache

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from fpga_rcnn.detector import Detections

COLOURS = ("#ffd60a", "#4cc9f0", "#80ed99", "#ff8fab", "#ff9f1c", "#c8a2ff", "#2ee6d6", "#f4f1de")


def draw_detections(image: Image.Image, found: Detections, classes: Sequence[str]) -> Image.Image:
    """A copy of the picture with the boxes on it. A name that no font has is shown by number."""
    canvas = image.copy()
    draw = ImageDraw.Draw(canvas)
    size = max(11, round((image.width * image.height) ** 0.5 / 32))
    line = max(2, size // 6)
    items = list(zip(found.boxes.tolist(), found.labels, found.scores.tolist(), strict=True))
    for box, name, _ in items:
        draw.rectangle(box, outline=_colour(classes.index(name)), width=line)
    # Captions go over every box, and the best goes on top.
    for (x, y, _, _), name, score in reversed(items):
        index = classes.index(name)
        shown = " ".join(name.split()) if font_for(name) else f"class {index + 1}"
        font = ImageFont.truetype(str(font_for(shown)), size)
        caption = f"{shown} {score:.2f}"
        width, height = font.getlength(caption) + 2 * line, size + 2 * line
        x, y = max(min(x, image.width - width), 0), max(y - height, 0)
        draw.rectangle((x, y, x + width, y + height), fill=_colour(index))
        draw.text((x + line, y + height / 2), caption, "black", font, anchor="lm")
    return canvas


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
