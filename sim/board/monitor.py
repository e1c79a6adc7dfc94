"""A DVI monitor: it finds the symbols by the clock lane, and decodes them as the standard says."""

from collections.abc import Callable

import numpy as np

from compiler.errors import HardwareError
from sim.board.buses import I2cTarget

COLUMNS, ROWS, LINE_DOTS, FRAME_LINES = 640, 480, 800, 525
FRONT_DOTS, PULSE_DOTS, PULSE_LINES, LINES_TO_PICTURE = 16, 96, 2, 35
SAMPLES_IN_A_DOT = 5
FRAME_SAMPLES = LINE_DOTS * FRAME_LINES * SAMPLES_IN_A_DOT
CONTROLS = {0b1101010100: 0, 0b0010101011: 1, 0b0101010100: 2, 0b1010101011: 3}
CLOCK = 0b0000011111
WORST_DISPARITY = 10
EDID_ADDRESS, EDID = 0x50, bytes.fromhex("00ffffffffffff00")


def _tables() -> tuple[np.ndarray, np.ndarray]:
    """For each symbol, its byte or 256 plus its control bits; and its ones less its zeros."""
    symbols = np.arange(1024)
    plain = (symbols ^ np.where(symbols >> 9, 0xFF, 0)) & 0xFF
    meaning = (plain ^ plain << 1 ^ np.where(symbols >> 8 & 1, 0, 0xFE)) & 0xFF
    meaning[[*CONTROLS]] = [256 + bits for bits in CONTROLS.values()]
    return meaning, np.array([2 * n.bit_count() - 10 for n in range(1024)])


MEANING, DISPARITY = _tables()


def _symbols(samples: np.ndarray) -> np.ndarray:
    """(dots, 4): blue, green, red and the clock. A sample has two bits of each."""
    dots: np.ndarray = samples[: len(samples) // SAMPLES_IN_A_DOT * SAMPLES_IN_A_DOT].astype(
        np.uint16
    )
    dots = dots.reshape(-1, SAMPLES_IN_A_DOT, 1) >> np.arange(0, 8, 2, dtype=np.uint16) & 3
    return sum((dots[:, n] << 2 * n for n in range(1, SAMPLES_IN_A_DOT)), dots[:, 0])


class Monitor:
    """Calls ``show`` with each frame, as (480, 640, 3) bytes. A breach of the mode is an error.

    Its lanes' clock is by default 80 ppm fast, so that it drifts against the core's.
    """

    def __init__(
        self, show: Callable[[np.ndarray], object], *, clock_hz: float = 125e6 * (1 + 80e-6)
    ) -> None:
        self._show, self.clock_hz = show, clock_hz
        self.bus = I2cTarget(EDID_ADDRESS, dict(enumerate(EDID)))
        self._samples, self._locked = bytearray(), False

    def advance(self, samples: bytes) -> None:
        self._samples += samples
        if len(self._samples) < FRAME_SAMPLES:
            return
        if not self._locked:
            del self._samples[: self._find_pulse()]
            self._locked = True
            return
        frame = _symbols(np.frombuffer(self._samples[:FRAME_SAMPLES], np.uint8))
        del self._samples[:FRAME_SAMPLES]
        self._show(self._decode(frame.reshape(FRAME_LINES, LINE_DOTS, 4)))

    def _find_pulse(self) -> int:
        """The sample at which the first vertical pulse after the start begins."""
        samples = np.frombuffer(bytes(self._samples), np.uint8)
        for skipped in range(SAMPLES_IN_A_DOT):
            symbols = _symbols(samples[skipped:])
            if symbols[-1, 3] == CLOCK:
                meaning = MEANING[symbols[:, 0]]
                for dot in np.flatnonzero((meaning[:-1] == 256 + 3) & (meaning[1:] == 256 + 1)):
                    return skipped + SAMPLES_IN_A_DOT * (int(dot) + 1)
        raise HardwareError("the monitor found no vertical pulse")

    def _decode(self, symbols: np.ndarray) -> np.ndarray:
        meaning = MEANING[symbols[..., :3]]
        visible = np.s_[LINES_TO_PICTURE : LINES_TO_PICTURE + ROWS, :COLUMNS]
        wanted = np.full_like(meaning, 256)
        wanted[..., 0] += 3
        wanted[:PULSE_LINES, :, 0] -= 2
        wanted[:, COLUMNS + FRONT_DOTS : COLUMNS + FRONT_DOTS + PULSE_DOTS, 0] -= 1
        wanted[visible] = meaning[visible] & 0xFF
        if (meaning != wanted).any() or (symbols[..., 3] != CLOCK).any():
            raise HardwareError("the display's timing is not that of 640x480 at 60 Hz")
        if np.abs(DISPARITY[symbols[visible][..., :3]].cumsum(axis=1)).max() > WORST_DISPARITY:
            raise HardwareError("the display's symbols are not balanced")
        return meaning[visible][..., ::-1].astype(np.uint8)
