"""The core and its external memory, simulated cycle by cycle."""

import ctypes
import weakref
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import numpy as np
from amaranth.hdl import Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from tqdm import tqdm

from compiler.job import Counters, Job, Outcome, Segment, check_status
from rtl.config import AXI_MEMORY, CoreConfig, Target
from rtl.core import Core
from rtl.isa.encoding import encode_end, encode_run
from rtl.isa.header import Engine
from rtl.isa.transfer import BEAT_BYTES, TRANSFER
from rtl.lib.ports import COUNTER_BITS, COUNTERS
from sim.axi import AxiRoute
from sim.compiled import load_model

_SLICE_CYCLES = 50_000
_NOISY_BYTES = 8 << 20
_ADDRESSABLE_BYTES = 512 << 20
"""Every simulated core accepts this much, so that boards with one core share one simulator."""


class _FlatCore(wiring.Component):
    """The core, with the plain ports that ``harness.cpp`` drives."""

    def __init__(self, config: CoreConfig) -> None:
        self._core = core = Core(config, _ADDRESSABLE_BYTES)
        self._route = route = AxiRoute(_ADDRESSABLE_BYTES)
        memory, control, request = route.memory, core.control, route.memory.request
        self._inputs = {
            **{name: getattr(control, name) for name in ("start", "entry", "counter_index")},
            "throttle": core.throttle,
            "through_axi": route.through_axi,
            "request_ready": request.ready,
            "read_valid": memory.read.valid,
            "read_data": memory.read.payload,
            "write_ready": memory.write.ready,
            "written": memory.written,
        }
        self._outputs = {
            **{name: getattr(control, name) for name in ("busy", "status", "counter")},
            **{f"request_{name}": request.payload[name] for name in ("address", "length", "write")},
            "request_valid": request.valid,
            "read_ready": memory.read.ready,
            "write_valid": memory.write.valid,
            "write_data": memory.write.payload,
        }
        members = {name: In(len(port)) for name, port in self._inputs.items()}
        members |= {name: Out(len(Value.cast(port))) for name, port in self._outputs.items()}
        super().__init__(members | {"throttle": In(16)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.core, m.submodules.route = self._core, self._route
        wiring.connect(m, self._core.memory, self._route.core)
        m.d.comb += [port.eq(getattr(self, name)) for name, port in self._inputs.items()]
        m.d.comb += [getattr(self, name).eq(port) for name, port in self._outputs.items()]
        return m


class Simulator:
    """A ``Machine`` that keeps its state from run to run, as a board does.

    With a ``stall_seed``, every memory and scratchpad port stalls at random, and both memories
    start full of noise. ``vcd`` names a waveform to write, which is complete after ``close``.
    """

    def __init__(
        self, target: Target, stall_seed: int | None = None, *, vcd: Path | None = None
    ) -> None:
        self._library = library = load_model(
            lambda: _FlatCore(target.core),
            Path(__file__).with_name("harness.cpp"),
            key=repr(target.core),
            trace=vcd is not None,
        )
        library.create.restype, library.counter.restype = ctypes.c_void_p, ctypes.c_uint64
        self._memory = np.zeros(_ADDRESSABLE_BYTES, np.uint8)
        memory = target.memory
        timing = (ctypes.c_int64 * 7)(
            memory.latency,
            memory.beat_cycles,
            memory.row_bytes // BEAT_BYTES,
            memory.row_change_cycles,
            memory.turnaround_cycles,
            memory.refresh_interval,
            memory.refresh_cycles,
        )
        self._bench = ctypes.c_void_p(
            library.create(
                ctypes.c_void_p(self._memory.ctypes.data),
                timing,
                ctypes.c_bool(memory == AXI_MEMORY),
                ctypes.c_bool(stall_seed is not None),
                ctypes.c_uint64(stall_seed or 0),
                vcd and bytes(vcd),
            )
        )
        self.close = weakref.finalize(self, library.destroy, self._bench)
        self._abandoned = False
        if stall_seed is not None:
            self._fill_with_noise(target, stall_seed)

    def run(self, job: Job) -> Outcome:
        self.start(job)
        with tqdm(
            desc="simulating", unit="cycle", unit_scale=True, delay=2, leave=False, disable=None
        ) as progress:
            while (status := self.advance(_SLICE_CYCLES)) is None:
                if self._abandoned:
                    raise CancelledError
                progress.update(_SLICE_CYCLES)
        check_status(status)
        words = [
            self._library.counter(self._bench, ctypes.c_uint64(index))
            for index in range(COUNTERS.size // COUNTER_BITS)
        ]
        outputs = [self._memory[at : at + length].tobytes() for at, length in job.outputs]
        return Outcome(outputs, Counters.from_words(words))

    def abandon(self) -> None:
        """End a ``run`` in another thread. The simulator is of no use afterwards."""
        self._abandoned = True

    def start(self, job: Job) -> None:
        for at, content in (*job.resident, *job.inputs):
            self._memory[at : at + len(content)] = np.frombuffer(content, np.uint8)
        self._library.start(self._bench, ctypes.c_uint64(job.entry // BEAT_BYTES))

    def advance(self, cycles: int) -> int | None:
        """Run for at most ``cycles``. Returns the core's status if it has stopped."""
        status = self._library.advance(self._bench, ctypes.c_uint64(cycles))
        return None if status < 0 else status

    def reset(self) -> None:
        self._library.reset(self._bench)

    def _fill_with_noise(self, target: Target, seed: int) -> None:
        self._memory[:_NOISY_BYTES] = np.random.default_rng(seed).integers(
            256, size=_NOISY_BYTES, dtype=np.uint8
        )
        load = {"words": target.core.scratchpad_words, "runs": 1}
        program = encode_run(Engine.LOAD, TRANSFER, load) + encode_end()
        code = (Segment(_NOISY_BYTES, program),)
        self.run(Job(target=target, resident=code, inputs=(), entry=_NOISY_BYTES, outputs=()))
