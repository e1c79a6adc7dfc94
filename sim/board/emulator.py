"""A simulated board behind a pseudo-terminal."""

import ctypes
import os
import pty
import select
import tty
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from compiler.errors import UserError
from compiler.job import Segment
from rtl.io.link.protocol import BAUD
from rtl.io.link.uart import bit_rate
from rtl.system import LEDS
from sim.board.sdram import CHIP_BYTES, Breach
from sim.board.top import EmulatedBoard, Fpga
from sim.compiled import load_model

SLICE_CYCLES = 2048
"""Several bytes at the real bit time, so a slice in which nothing moves means an idle board."""
SHORTEST_BIT_CYCLES = 2
WAKE_SECONDS = 0.1


class _Traffic(ctypes.Structure):
    _fields_ = (
        ("to_board", ctypes.c_char_p),
        ("from_board", ctypes.c_void_p),
        *((name, ctypes.c_uint64) for name in ("waiting", "sent", "received")),
        *((name, ctypes.c_uint64) for name in ("accesses", "leds", "breach")),
    )


class Emulator:
    """A board whose serial port is ``port``.

    Memory starts as noise, then ``resident``. Without ``real_baud``, a bit takes two cycles.
    """

    def __init__(
        self, fpga: Fpga, *, resident: Iterable[Segment] = (), real_baud: bool = False
    ) -> None:
        clock_hz, harness = fpga.clock_hz, Path(__file__).with_name("harness.cpp")
        self._library = load_model(
            lambda: EmulatedBoard(fpga), harness, key=repr((fpga.key, clock_hz))
        )
        self._library.create.restype = ctypes.c_void_p
        baud = BAUD if real_baud else clock_hz / SHORTEST_BIT_CYCLES
        rate = ctypes.c_uint64(bit_rate(baud, clock_hz))
        self._board = ctypes.c_void_p(self._library.create(rate))

        self._memory = np.random.default_rng(0).integers(256, size=CHIP_BYTES, dtype=np.uint8)
        for address, content in resident:
            self._memory[address : address + len(content)] = np.frombuffer(content, np.uint8)

        # Holding the host's end open keeps the terminal alive from one host to the next.
        self._near, self._far = pty.openpty()
        tty.setraw(self._far)
        os.set_blocking(self._near, False)
        self.port = os.ttyname(self._far)
        self.cycles = 0

    def close(self) -> None:
        os.close(self._near)
        os.close(self._far)
        self._library.destroy(self._board)

    def serve(self, stopped: Callable[[], bool] = lambda: False) -> None:
        """Run until ``stopped``. Time stands still while the board has nothing to do."""
        incoming, active = b"", True
        while not stopped():
            wanted = [self._near] if len(incoming) < SLICE_CYCLES else []
            if select.select(wanted, [], [], 0 if active else WAKE_SECONDS)[0]:
                incoming += os.read(self._near, SLICE_CYCLES)
            elif not active:
                continue
            incoming, outgoing, active = self._advance(incoming)
            # Like a real bridge, this loses what a host leaves unread for too long.
            with suppress(BlockingIOError):
                os.write(self._near, outgoing)

    def _advance(self, incoming: bytes) -> tuple[bytes, bytes, bool]:
        """One slice: the bytes still to send, those received, and whether anything happened."""
        outgoing = ctypes.create_string_buffer(SLICE_CYCLES)
        traffic = _Traffic(incoming, ctypes.addressof(outgoing), len(incoming))
        array = ctypes.c_void_p(self._memory.ctypes.data)
        cycles = ctypes.c_uint64(SLICE_CYCLES)
        self._library.advance(self._board, array, ctypes.byref(traffic), cycles)
        self.cycles += SLICE_CYCLES
        if traffic.breach:
            rule = Breach(traffic.breach).name
            raise UserError(f"the SDRAM's rule {rule} was broken before cycle {self.cycles:,}")
        leds = LEDS.from_bits(traffic.leds)
        moved = incoming or traffic.received or traffic.accesses
        active = moved or leds.busy or not leds.memory_ready
        return incoming[traffic.sent :], outgoing.raw[: traffic.received], bool(active)
