import random

import pytest
from amaranth.hdl import Module
from amaranth.sim import Simulator

from rtl.clocks import Clocks
from rtl.io import sdram
from rtl.lib.ports import BURST_BEATS
from sim.board import sdram as model
from sim.board.top import io_registers


@pytest.fixture(autouse=True)
def short_pause(monkeypatch):
    """Skips most of the power-up pause, which the emulator's tests sit through in full."""
    monkeypatch.setattr(model, "T_POWER_UP", 5000)
    monkeypatch.setattr(model, "FIRST_REFRESHES", 1)
    for step, name in enumerate(("WAKE_STEP", "PRECHARGE_STEP", "MODE_STEP"), start=1):
        monkeypatch.setattr(sdram, name, step)


def noise(address):
    return address * 40503 >> 7 & 0xFFFF


def serve(requests, *, clock_hz, stall=0.0):
    """Runs (address, beats, data or None) requests. Gives each beat read, and when it came."""
    m = Module()
    m.submodules.controller = controller = sdram.SdramController(Clocks(clock_hz))
    m.submodules.chip = chip = model.SdramModel(Clocks(clock_hz))
    io_registers(m, controller.pins, chip.pins)
    port, rng, cells, beats, written = controller.memory, random.Random(0), {}, [], []
    writes = [data for _, _, data in requests if data]

    def sender(stream, payloads):
        async def send(ctx):
            await ctx.posedge(controller.ready)
            for payload in payloads:
                while rng.random() < stall:
                    await ctx.tick().repeat(rng.randint(1, 12))
                ctx.set(stream.payload, payload)
                ctx.set(stream.valid, 1)
                await ctx.tick().until(stream.ready)
                ctx.set(stream.valid, 0)

        return send

    async def chip_and_reader(ctx):
        expected = sum(count for _, count, data in requests if not data)
        ready = 1
        for cycle in range(30_000):
            if rng.random() < 0.03:
                ready = rng.random() >= stall
            ctx.set(port.read.ready, ready)
            *_, valid, beat, done = await ctx.tick().sample(
                port.read.valid, port.read.payload, port.written
            )
            assert ctx.get(chip.breach) == model.Breach.NONE
            cell = ctx.get(chip.cell)
            if ctx.get(chip.store):
                cells[cell] = ctx.get(chip.cell_write)
            ctx.set(chip.cell_read, cells.get(cell, noise(cell)))
            if valid and ready:
                beats.append((beat, cycle))
            if done:
                written.append(cycle)
            if (len(beats), len(written)) == (expected, len(writes)):
                return
        pytest.fail("the controller hung")

    simulator = Simulator(m)
    simulator.add_clock(1 / clock_hz)
    headers = [{"address": a, "length": n - 1, "write": bool(data)} for a, n, data in requests]
    simulator.add_testbench(sender(port.request, headers), background=True)
    simulator.add_testbench(sender(port.write, [b for w in writes for b in w]), background=True)
    simulator.add_testbench(chip_and_reader)
    simulator.run()
    return beats


def expected_reads(requests):
    memory, beats = {}, []
    for address, count, data in requests:
        for n, beat in enumerate(range(address, address + count)):
            if data:
                memory[beat] = data[n]
            else:
                fresh = sum(noise(4 * beat + word) << 16 * word for word in range(4))
                beats.append(memory.get(beat, fresh))
    return beats


@pytest.mark.parametrize(("mhz", "stall"), [(75, 0.0), (100, 0.4), (125, 0.0)])
def test_mixed_traffic_keeps_data_and_every_rule(mhz, stall):
    rng, requests = random.Random(mhz), []
    for _ in range(250):
        count = rng.choice([1, 1, 1, 2, 3, 9])
        row = rng.choice([0, 1, 2, 4, 5, 2**15 - 1])
        data = [rng.getrandbits(64) for _ in range(count)] if rng.random() < 0.5 else None
        requests.append((row * 128 + 96 + rng.randint(20, BURST_BEATS - count), count, data))
    beats = serve(requests, clock_hz=mhz * 1e6, stall=stall)
    assert [beat for beat, _ in beats] == expected_reads(requests)


@pytest.mark.parametrize("clock_hz", [100e6, 125e6])
def test_a_stream_of_reads_stops_only_for_refresh(clock_hz):
    requests = [(n * BURST_BEATS, BURST_BEATS, None) for n in range(20)]
    beats = serve(requests, clock_hz=clock_hz)
    assert [beat for beat, _ in beats] == expected_reads(requests)
    assert 8 * (len(beats) - 1) / (beats[-1][1] - beats[0][1]) > 1.96
