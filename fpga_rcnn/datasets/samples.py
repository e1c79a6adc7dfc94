"""Labelled pictures, whatever layout they were read from."""

import math
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Annotation:
    """One object. Its box is x1, y1, x2, y2 in pixels from the upright picture's top left edge."""

    name: str
    box: Box
    difficult: bool = False
    """Trained on, but neither required nor penalised in scoring."""
    crowd: bool = False
    """A region of many objects: not trained on, and any number of detections may fall in it."""
    mask_area: float | None = None
    """COCO sorts objects into small, medium and large by this, where it is known."""


@dataclass(frozen=True)
class Sample:
    image: Path
    objects: list[Annotation]


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    samples: list[Sample]


def tidy_name(name: object) -> str:
    """A class name with plain single spaces and composed accents: one look, one class."""
    tidy = unicodedata.normalize("NFC", " ".join(str(name).split()))
    if name is None or not tidy or "Cc" in map(unicodedata.category, tidy):
        raise ValueError(f"{name!r} is not a class name")
    return tidy


def tidy_box(corners: Iterable[float]) -> Box | None:
    """The box cut at the picture's top and left edges, or None if that leaves it no area."""
    corners = list(corners)
    if not all(map(math.isfinite, corners)):
        raise ValueError(f"the box {corners} is not finite")
    x1, y1, x2, y2 = (max(corner, 0.0) for corner in corners)
    return (x1, y1, x2, y2) if x2 > x1 and y2 > y1 else None
