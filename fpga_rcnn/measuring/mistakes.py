"""A detector's worst mistakes, drawn on their photos."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torchvision.ops import box_iou

from fpga_rcnn.datasets.samples import Box, Dataset, Sample
from fpga_rcnn.detector import DEFAULT_THRESHOLD
from fpga_rcnn.images.drawing import caption_for, font_for
from fpga_rcnn.images.reading import read_image
from fpga_rcnn.measuring.metrics import Found, counts

COLUMNS, ROWS = 4, 3
SIDE, STRIP = 360, 44
LABELLED, WRONG = "#80ed99", "#ff4d6d"


class Mistake(NamedTuple):
    weight: float
    sample: Sample
    box: Box
    name: str
    score: float | None
    """None for an object that was missed."""


def worst_mistakes(dataset: Dataset, found: Sequence[Sequence[Found]]) -> list[Mistake]:
    """The surest false boxes and the plainest missed objects by turns, one of each a picture."""
    wrong, missed = [], []
    for sample, detections in zip(dataset.samples, found, strict=True):
        mistakes = sorted(_mistakes(sample, detections), key=lambda item: -item.weight)
        wrong += [item for item in mistakes if item.score is not None][:1]
        missed += [item for item in mistakes if item.score is None][:1]
    ranked = (enumerate(sorted(kind, key=lambda item: -item.weight)) for kind in (wrong, missed))
    by_turns = sorted((entry for kind in ranked for entry in kind), key=lambda entry: entry[0])
    return [item for _, item in by_turns[: COLUMNS * ROWS]]


def draw_mistakes(dataset: Dataset, found: Sequence[Sequence[Found]]) -> Image.Image | None:
    if not (mistakes := worst_mistakes(dataset, found)):
        return None
    step = np.array([SIDE + 4, SIDE + STRIP])
    grid = min(len(mistakes), COLUMNS), math.ceil(len(mistakes) / COLUMNS)
    sheet = Image.new("RGB", tuple((step * grid).tolist()), "white")
    for number, mistake in enumerate(mistakes):
        x, y = (step * (number % COLUMNS, number // COLUMNS)).tolist()
        sheet.paste(_close_up(mistake), (x, y + STRIP))
        name = caption_for(mistake.name, dataset.classes)
        verdict = f"missed {name}" if mistake.score is None else f"false {name} {mistake.score:.2f}"
        for row, text in enumerate((verdict, mistake.sample.image.name[-44:])):
            font = ImageFont.truetype(str(font_for(text) or font_for("0")), 16 - 4 * row)
            ImageDraw.Draw(sheet).text((x + 2, y + 6 + 20 * row), text, "black", font)
    return sheet


def _mistakes(sample: Sample, detections: Sequence[Found]) -> Iterator[Mistake]:
    objects, sure = sample.objects, [item for item in detections if item.score > DEFAULT_THRESHOLD]
    boxes = (torch.tensor([item.box for item in items]).view(-1, 4) for items in (sure, objects))
    names = np.array([x.name for x in sure], object)[:, None], [x.name for x in objects]
    matches = (box_iou(*boxes).numpy() >= 0.5) & (names[0] == np.array(names[1], object))
    crowded = {item.name for item in objects if item.crowd}
    for guess, is_right in zip(sure, matches.any(axis=1), strict=True):
        if not is_right and guess.name not in crowded:
            yield Mistake(guess.score, sample, guess.box, guess.name, guess.score)
    for item, is_found in zip(objects, matches.any(axis=0), strict=True):
        if counts(item) and not is_found:
            x1, y1, x2, y2 = item.box
            share = (x2 - x1) * (y2 - y1) / math.prod(sample.size)
            yield Mistake(share, sample, item.box, item.name, None)


def _close_up(mistake: Mistake) -> Image.Image:
    """The mistake in red, among the picture's labels in green."""
    size, box = np.array(mistake.sample.size), np.reshape(mistake.box, (2, 2))
    extent = np.minimum(max(2.5 * (box[1] - box[0]).max(), SIDE / 2), size)
    start = (box.mean(axis=0) - extent / 2).clip(0, size - extent)
    scale = SIDE / extent.max()
    width, height = np.ceil(extent * scale).clip(1, SIDE).astype(int).tolist()
    region = (*start, *np.minimum(start + extent, size))
    view = read_image(mistake.sample.image).resize((width, height), box=region)
    shown = [(item.box, LABELLED) for item in mistake.sample.objects]
    for corners, colour in (*shown, (mistake.box, WRONG)):
        placed = (np.array(corners) - np.tile(start, 2)) * scale
        ImageDraw.Draw(view).rectangle(placed.tolist(), outline=colour, width=2)
    return view
