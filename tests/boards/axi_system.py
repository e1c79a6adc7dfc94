"""cocotbext-axi's bus models around rcnn_core. This runs inside Icarus, from test_verilog.py."""

import itertools
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiSlave

from rtl.io.axi.registers import REGISTERS
from rtl.isa.encoding import encode_end, encode_run
from rtl.isa.header import Engine, Status
from rtl.isa.transfer import TRANSFER

BASE = 0x3_FFFF_F000
PAGE = 4096


def vectors(name):
    return [int(row, 16) for row in Path(f"rcnn_core_{name}.mem").read_text().split()]


class Memory:
    """The test bench's image. The slave answers SLVERR to whatever raises."""

    def __init__(self, size):
        self.bytes = bytearray(random.Random(0).randbytes(size))
        for row in vectors("contents"):
            address, word = divmod(row, 1 << 64)
            self.bytes[8 * address : 8 * address + 8] = word.to_bytes(8, "little")
        self.failing, self.written = None, set()

    async def read(self, address, length):
        self._check("read", address)
        return bytes(self.bytes[address - BASE : address - BASE + length])

    async def write(self, address, content):
        self._check("write", address)
        self.written.add(address - BASE)
        self.bytes[address - BASE : address - BASE + len(content)] = content

    def _check(self, kind, address):
        if kind == self.failing or not 0 <= address - BASE < len(self.bytes):
            raise OSError(f"failing a {kind} at {address:#x}")

    def differences(self):
        for row in vectors("expected"):
            address, mask, word = row >> 72, row >> 64 & 0xFF, row.to_bytes(16, "little")
            yield from (
                (address, lane)
                for lane in range(8)
                if mask >> lane & 1 and self.bytes[8 * address + lane] != word[lane]
            )


class System:
    def __init__(self, dut):
        self.dut, self.bursts = dut, []
        written = {row >> 32 & 0xFFF: row & 0xFFFF_FFFF for row in vectors("script")}
        self.size, self.entry = (written[REGISTERS[name].offset] for name in ("size", "entry"))
        self.memory = Memory(self.size)
        clocking = {"clock": dut.aclk, "reset": dut.aresetn, "reset_active_level": False}
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), **clocking)
        slave = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), target=self.memory, **clocking)
        rng = random.Random(1)
        for side, names in (("write_if", ("aw", "w", "b")), ("read_if", ("ar", "r"))):
            for port, name in itertools.product((self.host, slave), names):
                pauses = [rng.random() < 0.4 for _ in range(97)] + [True] * 12
                channel = getattr(getattr(port, side), f"{name}_channel")
                channel.set_pause_generator(itertools.cycle(pauses))

    async def watch(self):
        while True:
            await RisingEdge(self.dut.aclk)
            for channel in ("aw", "ar"):
                valid, ready, address, length = (
                    getattr(self.dut, f"m_axi_{channel}{name}").value
                    for name in ("valid", "ready", "addr", "len")
                )
                if valid and ready:
                    self.bursts.append((int(address), 8 * (int(length) + 1)))

    async def reset(self):
        self.dut.aresetn.value = 0
        await ClockCycles(self.dut.aclk, 2)
        self.dut.aresetn.value = 1

    async def write(self, **values):
        for name, value in values.items():
            await self.host.write_dword(REGISTERS[name].offset, value)

    async def read(self, name):
        return await self.host.read_dword(REGISTERS[name].offset)

    async def start(self, **changes):
        settings = {"base_low": BASE & 0xFFFF_FFFF, "base_high": BASE >> 32}
        settings |= {"size": self.size, "entry": self.entry, "interrupt_enable": 1}
        await self.write(**settings | changes, control=1)

    async def finish(self):
        if not self.dut.irq.value:
            await RisingEdge(self.dut.irq)
        status = await self.read("status")
        await self.write(interrupt=1)
        assert await self.read("interrupt") == 0 and not self.dut.irq.value
        return Status(status >> 4)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def faults_then_a_whole_program(dut):
    Clock(dut.aclk, 10, "ns").start()
    system = System(dut)
    await system.reset()
    cocotb.start_soon(system.watch())

    await system.start()
    await ClockCycles(dut.aclk, 300)
    await system.reset()
    assert (await system.read("status"), await system.read("size")) == (0, 0)

    for system.memory.failing in ("read", "write"):
        await system.start()
        assert await system.finish() == Status.MEMORY_ERROR
    system.memory.failing = None

    image = system.memory.bytes[:]
    stray = {"memory_address": system.size // 8 - 8, "words": 4, "runs": 1}
    program = encode_run(Engine.STORE, TRANSFER, stray) + encode_end()
    system.memory.bytes[: len(program)] = program
    await system.start(entry=0, size=system.size - PAGE)
    assert await system.finish() == Status.MEMORY_ERROR
    system.memory.bytes[:] = image
    assert not system.memory.written and any(system.memory.differences())

    await system.start()
    await system.write(base_low=0, control=1)
    assert await system.finish() == Status.OK
    assert not list(system.memory.differences())
    assert 0 < await system.read("pointwise_busy") < await system.read("cycles")

    assert len(system.bursts) > 50
    for address, length in system.bursts:
        assert length <= 16 * 8
        assert address // PAGE == (address + length - 1) // PAGE
        assert BASE <= address <= BASE + system.size - length
