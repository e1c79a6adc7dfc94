"""Labelled pictures, whatever layout they were read from."""

import hashlib
import math
import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

Box = tuple[float, float, float, float]
Size = tuple[int, int]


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
    size: Size
    """The upright picture's width and height."""

    @cached_property
    def fingerprint(self) -> str:
        """Of the picture's name and content. A model keeps those that it was trained on."""
        with self.image.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(os.fsencode(self.image.name))
        return digest.hexdigest()[:12]


@dataclass(frozen=True)
class Labels:
    """What a label file says of one picture, before it is checked against that picture."""

    source: Path
    image: Path
    objects: list[Annotation]
    stated_size: Size | None = None
    in_fractions: bool = False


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
    """The box with its corners in order, or None if it has no area."""
    x1, y1, x2, y2 = corners = list(corners)
    if not all(map(math.isfinite, corners)):
        raise ValueError(f"the box {corners} is not finite")
    return (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)) if x1 != x2 and y1 != y2 else None


def stated_size(width: object, height: object) -> Size | None:
    """Tools that do not know a picture's size write zeros, or nothing."""
    try:
        size = round(float(str(width))), round(float(str(height)))
    except (ValueError, OverflowError):
        return None
    return size if min(size) > 1 else None
