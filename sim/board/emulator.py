"""A simulated board behind a pseudo-terminal, with whichever parts are plugged into it."""

import ctypes
import os
import pty
import select
import threading
import time
import tty
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from compiler.errors import HardwareError
from compiler.job import Segment
from rtl.io.link.protocol import BAUD, Bus
from rtl.io.link.uart import FASTEST_RATE, bit_rate
from rtl.system import LEDS
from sim.board import flash as nor
from sim.board.camera import Camera
from sim.board.clocking import Clocking, Delays
from sim.board.loopback import Loopback
from sim.board.monitor import Monitor
from sim.board.phy import Phy
from sim.board.sdram import CHIP_BYTES, Breach
from sim.board.top import EmulatedBoard, Fpga
from sim.compiled import load_model

SLICE_CYCLES = 2048
IDLE_CYCLES = 8192
"""Longer than any part works without moving a pin."""
WAKE_SECONDS = 0.1

_ARRAYS = "sdram", "flash", "to_board", "rmii_in", "camera", "from_board", "rmii_out", "tmds"
_GIVEN = "waiting", "camera_samples", "bus_levels", "faults", "rmii_rate", "tmds_rate"
_COUNTS = "cycles", "sent", "received", "rmii_cycles", "tmds_cycles"
_KEPT = "camera_position", "accesses", "leds", "buses", "pll", "breach"


class _Traffic(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _ARRAYS),
        *((n, ctypes.c_uint64) for n in (*_GIVEN, "rmii_phase", "tmds_phase", *_COUNTS, *_KEPT)),
    )


class Emulator:
    """A board whose serial port is ``port``. A part that is not given is not plugged in.

    Memory starts as noise, then ``resident``; the flash is erased but for ``flash``. Without
    ``real_baud``, a bit takes two cycles.
    """

    def __init__(
        self,
        fpga: Fpga,
        *,
        resident: Iterable[Segment] = (),
        flash: Iterable[Segment] = (),
        real_baud: bool = False,
        ethernet: Phy | Loopback | None = None,
        camera: Camera | None = None,
        monitor: Monitor | None = None,
        delays: Delays | None = None,
    ) -> None:
        harness, key = Path(__file__).with_name("harness.cpp"), repr((fpga.key, fpga.clocks))
        self._library = load_model(lambda: EmulatedBoard(fpga), harness, key=key)
        self._library.create.restype = ctypes.c_void_p
        self._clocks, self._delays, self._real_baud = fpga.clocks, delays or Delays(), real_baud

        self._loopback = ethernet if isinstance(ethernet, Loopback) else None
        self._phy = ethernet.phy if isinstance(ethernet, Loopback) else ethernet
        self._camera, self._monitor = camera, monitor
        self._buses = {Bus.CAMERA: camera, Bus.PHY: self._phy, Bus.MONITOR: monitor}
        self._traffic, self._arrays = _Traffic(), dict[str, np.ndarray]()
        self.memory = np.random.default_rng(0).integers(256, size=CHIP_BYTES, dtype=np.uint8)
        self._lend("sdram", self.memory, resident)
        self._lend("flash", np.full(nor.CHIP_BYTES, nor.ERASED, np.uint8), flash)
        for name in "to_board", "rmii_in", "from_board", "rmii_out", "tmds":
            self._lend(name, np.zeros(2 * SLICE_CYCLES, np.uint8))
        self._start(slow=False)

        # Holding the host's end open keeps the terminal alive from one host to the next.
        self._near, self._far = pty.openpty()
        tty.setraw(self._far)
        os.set_blocking(self._near, False)
        self.port = os.ttyname(self._far)
        self.cycles, self.seconds = 0, 0.0
        """Simulated, and of this computer's processor."""
        self.leds = LEDS.from_bits(0)
        self.stops: list[int] = []
        """The cycles at which the core's LED went out."""
        self._incoming, self._moved = b"", 0

    def _start(self, *, slow: bool) -> None:
        """As the chip leaves its global reset."""
        self.clocking = Clocking(self._clocks, self._delays, slow=slow)
        clock_hz = self.clocking.hz
        rate = bit_rate(BAUD, clock_hz) if self._real_baud else FASTEST_RATE
        self._board = ctypes.c_void_p(self._library.create(ctypes.c_uint64(rate), slow))
        self._traffic.faults, self._traffic.pll = self.clocking.faults(), 0
        for name, part in ("rmii_rate", self._phy), ("tmds_rate", self._monitor):
            setattr(self._traffic, name, round(part.clock_hz / clock_hz * 2**32) if part else 0)

    def _lend(self, name: str, array: np.ndarray, segments: Iterable[Segment] = ()) -> None:
        for address, content in segments:
            array[address : address + len(content)] = np.frombuffer(content, np.uint8)
        self._arrays[name] = array
        setattr(self._traffic, name, array.ctypes.data)

    def close(self) -> None:
        os.close(self._near)
        os.close(self._far)
        if self._loopback:
            self._loopback.socket.close()
        self._library.destroy(self._board)

    @contextmanager
    def running(self) -> Iterator[str]:
        """Serve from a thread, give the port, and close. A broken rule is raised at the end."""
        stop = threading.Event()
        with closing(self), ThreadPoolExecutor() as pool:
            self.served = pool.submit(self.serve, stop.is_set)
            try:
                yield self.port
            finally:
                stop.set()
                self.served.result()

    def wait(self, until: Callable[[], object]) -> None:
        """While it is ``running``. A broken rule is raised at once."""
        while not until():
            with suppress(TimeoutError):
                self.served.result(timeout=WAKE_SECONDS)

    @property
    def idle(self) -> bool:
        return not self._incoming and self.cycles - self._moved > IDLE_CYCLES

    def serve(self, stopped: Callable[[], bool] = lambda: False) -> None:
        """Run until ``stopped``. Time stands still while the board has nothing to do."""
        began = time.thread_time() - self.seconds
        while not stopped():
            wanted: list = [self._near] if len(self._incoming) < SLICE_CYCLES else []
            wanted += [self._loopback.socket] if self._loopback else []
            resting = self.idle and not (self._phy and self._phy.busy)
            ready = select.select(wanted, [], [], WAKE_SECONDS if resting else 0)[0]
            if self._near in ready:
                self._incoming += os.read(self._near, SLICE_CYCLES)
            if ready or not resting:
                self.advance()
            if self._loopback:
                self._loopback.exchange()
            self.seconds = time.thread_time() - began

    def advance(self) -> None:
        """One slice, or less."""
        traffic, arrays, phy = self._traffic, self._arrays, self._phy
        for name in (*_COUNTS, "accesses"):
            setattr(traffic, name, 0)
        self._lend("to_board", arrays["to_board"], [Segment(0, self._incoming)])
        traffic.waiting = len(self._incoming)
        buses, leds, pll = traffic.buses, traffic.leds, traffic.pll
        if phy:
            self._lend("rmii_in", arrays["rmii_in"], [Segment(0, phy.samples(SLICE_CYCLES))])
        if self._camera and traffic.camera_position == traffic.camera_samples:
            self._lend("camera", self._camera.next_samples())
            traffic.camera_position, traffic.camera_samples = 0, len(arrays["camera"])

        self._library.advance(self._board, ctypes.byref(traffic), ctypes.c_uint64(SLICE_CYCLES))
        self.cycles += traffic.cycles
        if traffic.breach:
            rule = Breach(traffic.breach).name
            raise HardwareError(f"the SDRAM's rule {rule} was broken before cycle {self.cycles:,}")
        if traffic.leds != leds:
            was_busy, self.leds = self.leds.busy, LEDS.from_bits(traffic.leds)
            self.stops += [self.cycles] * (was_busy and not self.leds.busy)
        if traffic.buses != buses:
            self._answer_buses()
        if traffic.pll != pll:
            self._answer_pll()
        if phy:
            phy.advance(arrays["rmii_out"][: traffic.rmii_cycles].tobytes())
        if self._monitor:
            self._monitor.advance(arrays["tmds"][: traffic.tmds_cycles].tobytes())
        # Like a real bridge, this loses what a host leaves unread for too long.
        with suppress(BlockingIOError):
            os.write(self._near, arrays["from_board"][: traffic.received].tobytes())

        moved = self._incoming or traffic.received or traffic.accesses or traffic.buses != buses
        working = self.leds.busy or not self.leds.memory_ready or self._camera or (phy and phy.busy)
        if moved or working:
            self._moved = self.cycles
        self._incoming = self._incoming[traffic.sent :]

    def _answer_pll(self) -> None:
        step, earlier, give_up = (self._traffic.pll >> n & 1 for n in range(3))
        self.clocking.see(self.cycles, step=step, earlier=earlier)
        self._traffic.faults = self.clocking.faults()
        if give_up:
            self._library.destroy(self._board)
            self._start(slow=True)

    def _answer_buses(self) -> None:
        """Each data line is pulled up, and low if either end holds it so."""
        levels = 0
        for bus, part in self._buses.items():
            clock, data, drive = (self._traffic.buses >> n * len(Bus) + bus & 1 for n in range(3))
            level = data if drive else 1
            if part:
                part.bus.see(clock, level & part.bus.level)
                level &= part.bus.level
            levels |= level << bus
        self._traffic.bus_levels = levels
