"""Run a memory image on rcnn_core from Python, as on PYNQ. This file needs only NumPy.

host = Host("model", registers=overlay.rcnn_core_0, allocate=pynq.allocate)
outputs = host.run(image=pixels)
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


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
