"""Run a memory image on rcnn_core from Python 3.8 or later, as on PYNQ.

This file needs NumPy, and Pillow if ``detect`` has to resize a picture.

host = Host("model", registers=overlay.rcnn_core_0, allocate=pynq.allocate)
boxes, labels, scores = host.detect(picture)
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PIXEL, SCORE_ONE = 16, 65536
"""How a box list counts a pixel, and a score of one."""


class Detections(NamedTuple):
    boxes: np.ndarray
    """(n, 4) of x1, y1, x2, y2 in the picture's own pixels, best first."""
    labels: list[str]
    scores: np.ndarray


class Host:
    """``registers`` has ``read(offset)`` and ``write(offset, value)``.

    ``allocate(shape, dtype)`` gives a contiguous array that the core can reach, with
    ``device_address``, ``flush()`` and ``invalidate()``.
    """

    def __init__(self, folder: str | Path, registers: Any, allocate: Callable[..., Any]) -> None:
        self.layout = json.loads(Path(folder, "layout.json").read_text(encoding="utf-8"))
        self._registers = registers
        if self._read("identity") != self.layout["identity"]:
            raise RuntimeError(f"this image is for another core: that of {self.layout['board']}")
        image = np.fromfile(Path(folder, "image.bin"), np.uint8)
        if len(image) != self.layout["size"]:
            raise RuntimeError("image.bin is not the size that layout.json gives")
        self._memory = allocate((len(image),), np.uint8)
        if self._memory.device_address % self.layout["alignment"]:
            raise RuntimeError(f"the buffer must start at a multiple of {self.layout['alignment']}")
        self._memory[:] = image

    def run(self, timeout: float = 10, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Inputs and outputs are uint8 of (channels, rows, columns). An input left out is kept."""
        for name, value in inputs.items():
            self._write_input(name, value)
        self._memory.flush()
        high, low = divmod(int(self._memory.device_address), 1 << 32)
        size, entry = self.layout["size"], self.layout["entry"]
        settings = {"base_low": low, "base_high": high, "size": size, "entry": entry, "control": 1}
        for name, setting in settings.items():
            self._registers.write(self.layout["registers"][name], setting)
        deadline = time.monotonic() + timeout
        while not self._read("interrupt"):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the core did not stop within {timeout} s")
        if status := self._read("status"):
            raise RuntimeError(f"the core stopped with 0x{status:x} in its STATUS register")
        self._memory.invalidate()
        return {output["name"]: self._read_output(output) for output in self.layout["outputs"]}

    def detect(self, picture: Any, threshold: float = 0.5) -> Detections:
        """The objects in uint8 pixels of (height, width, channels), in RGB order, of any size."""
        if "picture" not in self.layout:
            raise ValueError("this model is not a detector; use run")
        pixels, background = np.atleast_3d(picture), self.layout["picture"]["background"]
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (len(background),) or not pixels.size:
            raise ValueError(f"a picture must be uint8 of (height, width, {len(background)})")
        _, *sides = self.layout["inputs"][0]["shape"]
        height, width = pixels.shape[:2]
        rows, columns = self._fitted(height, width, sides)
        frame = np.full((*sides, len(background)), background, np.uint8)
        frame[:rows, :columns] = _resized(pixels, rows, columns)
        size = np.array([columns * PIXEL, rows * PIXEL, 0, 0], "<i2").view(np.uint8)
        (found,) = self.run(image=frame.transpose(2, 0, 1), image_size=size[:, None, None]).values()

        corners, notes = found.transpose(1, 2, 0).copy().view("<i2")
        scores = notes[:, 0].astype(np.uint16) / SCORE_ONE
        kept = (notes[:, 2] % 2 == 1) & (scores > threshold)
        boxes = corners[kept] / PIXEL * ([width / columns, height / rows] * 2)
        labels = [self.layout["classes"][label - 1] for label in notes[kept, 1]]
        return Detections(boxes, labels, scores[kept])

    def _fitted(self, height: int, width: int, sides: list[int]) -> tuple[int, int]:
        """The rows and columns that a picture takes in the frame."""
        usual = self.layout["picture"]
        if usual["stretch"] or (height, width) == (usual["height"], usual["width"]):
            return usual["rows"], usual["columns"]
        scale = min(sides[0] / height, sides[1] / width)
        return max(round(height * scale), 1), max(round(width * scale), 1)

    @property
    def cycles(self) -> int:
        """How long the last run took."""
        return self._read("cycles")

    def _read(self, name: str) -> int:
        return self._registers.read(self.layout["registers"][name])

    def _words(self, place: dict[str, int]) -> np.ndarray:
        """A view of memory as (block, lane, row, column)."""
        shape = (place["rows"], place["blocks"], place["columns"], self.layout["lanes"])
        content = np.asarray(self._memory)[place["offset"] :][: np.prod(shape)]
        return content.reshape(shape).transpose(1, 3, 0, 2)

    def _write_input(self, name: str, value: np.ndarray) -> None:
        entry = next((entry for entry in self.layout["inputs"] if entry["name"] == name), None)
        if entry is None:
            raise ValueError(f"the model has no input called {name!r}")
        if value.dtype != np.uint8 or list(value.shape) != entry["shape"]:
            raise ValueError(f"{name} must be uint8 of shape {entry['shape']}")
        lanes, strides = self.layout["lanes"], entry["strides"]
        for block, first in enumerate(range(0, len(value), lanes)):
            part, offset = value[first : first + lanes], entry["offset"] + block * strides["block"]
            steps = 1, strides["row"], strides["column"]
            np.ndarray(part.shape, np.uint8, np.asarray(self._memory), offset, steps)[:] = part

    def _read_output(self, output: dict[str, Any]) -> np.ndarray:
        words = self._words(output["place"])
        return words[np.divmod(output["slots"], self.layout["lanes"])]


def _resized(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    if pixels.shape[:2] == (rows, columns):
        return pixels
    from PIL import Image

    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    bilinear = getattr(Image, "Resampling", Image).BILINEAR  # It moved in Pillow 9.1.
    return np.atleast_3d(np.asarray(picture.resize((columns, rows), bilinear)))
