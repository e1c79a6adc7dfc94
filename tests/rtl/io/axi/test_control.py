from amaranth.sim import Simulator

from rtl.io.axi.control import AxiControl
from rtl.io.axi.registers import COUNTER_REGISTERS, REGISTERS
from rtl.isa.header import Status
from rtl.lib.ports import COUNTER_BITS, COUNTERS

IDENTITY = 0xC0FFEE42


class Host:
    def __init__(self, ctx, dut):
        self.ctx, self.bus = ctx, dut.bus
        ctx.set(self.bus.b.ready, 1)
        ctx.set(self.bus.r.ready, 1)

    async def write(self, name, value, strobes=0xF):
        self.ctx.set(self.bus.aw.payload.addr, REGISTERS[name].offset)
        self.ctx.set(self.bus.w.payload, {"data": value, "strb": strobes})
        await self._offer(self.bus.aw, self.bus.w)
        await self.ctx.tick().until(self.bus.b.valid)

    async def read(self, name):
        self.ctx.set(
            self.bus.ar.payload.addr, REGISTERS[name].offset if name in REGISTERS else name
        )
        await self._offer(self.bus.ar)
        (value,) = await self.ctx.tick().sample(self.bus.r.payload.data).until(self.bus.r.valid)
        return value

    async def _offer(self, *channels):
        for channel in channels:
            self.ctx.set(channel.valid, 1)
        await self.ctx.tick().until(channels[0].ready)
        for channel in channels:
            self.ctx.set(channel.valid, 0)


def simulate(script):
    dut = AxiControl(IDENTITY)

    async def core(ctx):
        port = dut.control
        async for _, _, start, index in ctx.tick().sample(port.start, port.counter_index):
            ctx.set(port.counter, 1000 + index)
            if start:
                ctx.set(port.busy, 1)

    async def host(ctx):
        await script(ctx, dut, Host(ctx, dut))

    simulator = Simulator(dut)
    simulator.add_clock(1e-8)
    simulator.add_testbench(core, background=True)
    simulator.add_testbench(host)
    simulator.run()


def test_settings_reach_the_core_and_honour_strobes():
    async def script(ctx, dut, host):
        assert await host.read("identity") == IDENTITY
        await host.write("base_low", 0x1234_5FFF)
        await host.write("base_low", 0xFFAB_FFFF, strobes=0b0100)
        await host.write("base_high", 8)
        await host.write("size", 0x3000)
        await host.write("entry", 0x1200)
        assert await host.read("base_low") == 0x12AB_5000
        assert ctx.get(dut.base_page) == 0x8_12AB5
        assert ctx.get(dut.pages) == 3
        assert ctx.get(dut.control.entry) == 0x1200 // 8

    simulate(script)


def test_a_run_locks_the_settings_and_ends_with_an_interrupt():
    async def script(ctx, dut, host):
        await host.write("control", 1)
        assert await host.read("status") == 1
        await host.write("size", 0x3000)
        assert await host.read("size") == 0
        ctx.set(dut.control.status, Status.DEADLOCK)
        ctx.set(dut.control.busy, 0)
        assert await host.read("status") == Status.DEADLOCK << 4
        assert (await host.read("interrupt"), ctx.get(dut.irq)) == (1, 0)
        await host.write("interrupt_enable", 1)
        await host.write("interrupt", 0)
        assert ctx.get(dut.irq) == 1
        await host.write("interrupt", 1)
        assert (await host.read("interrupt"), ctx.get(dut.irq)) == (0, 0)

    simulate(script)


def test_every_counter_has_a_register_and_nothing_aliases():
    async def script(ctx, dut, host):
        values = [await host.read(register.name) for register in COUNTER_REGISTERS]
        assert values == [1000 + n for n in range(COUNTERS.size // COUNTER_BITS)]
        for offset in (0x7C, COUNTER_REGISTERS[-1].offset + 4, 0x100, 0x880):
            assert await host.read(offset) == 0

    simulate(script)
