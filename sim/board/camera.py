"""An OV7670 at its pins, with the VGA timing of its datasheet."""

from collections.abc import Iterable, Iterator

import numpy as np

from sim.board.buses import I2cTarget

COLUMNS, ROWS = 640, 480
LINE_PIXELS, FRAME_LINES, VSYNC_LINES, LINES_BEFORE = 784, 510, 3, 20
PCLK, HREF, VSYNC = 0x100, 0x200, 0x400
"""Bits of a sample, above the data. There is a sample for each edge of XCLK."""

ADDRESS = 0x21
PID, VER, CLKRC, COM7, COM15, RGB444 = 0x0A, 0x0B, 0x11, 0x12, 0x40, 0x8C
DEFAULTS = {PID: 0x76, VER: 0x73, CLKRC: 0x80, COM7: 0x00, COM15: 0xC0, RGB444: 0x00}
RESET = 0x80


class _Registers(dict[int, int]):
    def __setitem__(self, register: int, value: int) -> None:
        if register == COM7 and value & RESET:
            self.clear()
            self.update(DEFAULTS)
        else:
            super().__setitem__(register, value)


class Camera:
    """Shows one of ``pictures``, which are (480, 640, 3) bytes, in each frame of RGB565.

    In any other format, such as the YUV that it starts in, the picture is plain grey.
    """

    def __init__(self, pictures: Iterable[np.ndarray]) -> None:
        self._pictures = iter(pictures)
        self.registers = _Registers(DEFAULTS)
        self.bus = I2cTarget(ADDRESS, self.registers)
        self._parts: Iterator[np.ndarray] = iter(())

    def next_samples(self) -> np.ndarray:
        """The blank lines that begin a frame, or else the rest of it."""
        if (part := next(self._parts, None)) is None:
            self._parts = self._frame()
            return self.next_samples()
        slower = (self.registers[CLKRC] & 0x3F) + 1
        # The other pins change as PCLK falls.
        return np.stack([part, part | PCLK], axis=-1).astype(np.uint16).ravel().repeat(slower)

    def _frame(self) -> Iterator[np.ndarray]:
        frame = np.zeros((FRAME_LINES, 2 * LINE_PIXELS), np.uint16)
        frame[:VSYNC_LINES] = VSYNC
        yield frame[:LINES_BEFORE]
        frame[LINES_BEFORE : LINES_BEFORE + ROWS, : 2 * COLUMNS] = self._expose() | HREF
        yield frame[LINES_BEFORE:]

    def _expose(self) -> np.ndarray:
        registers = self.registers
        if (registers[COM7] & 0x3D, registers[COM15] & 0x30, registers[RGB444] & 2) != (4, 0x10, 0):
            return np.full((ROWS, 2 * COLUMNS), 0x80)
        red, green, blue = np.moveaxis(next(self._pictures).astype(int), -1, 0)
        pixels = red >> 3 << 11 | green >> 2 << 5 | blue >> 3
        return np.stack([pixels >> 8, pixels & 0xFF], axis=-1).reshape(ROWS, -1)
