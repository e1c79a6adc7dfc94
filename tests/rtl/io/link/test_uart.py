import itertools
import random

import pytest
from amaranth.sim import Simulator

from rtl.io.link.protocol import BAUD
from rtl.io.link.uart import Receiver, Transmitter, bit_rate

CONTENT = bytes([0x00, 0xFF, 0x55]) + random.Random(0).randbytes(5)
CLOCKS = [75e6, 80e6, 107.5e6, 125e6]


def levels(content):
    return [bit for byte in content for bit in (0, *(byte >> n & 1 for n in range(8)), 1)]


def simulate(design, clock_hz, *benches):
    simulator = Simulator(design)
    simulator.add_clock(1 / clock_hz)
    simulator.add_testbench(benches[0])
    for bench in benches[1:]:
        simulator.add_testbench(bench, background=True)
    simulator.run()


def receive(waveform, clock_hz):
    """``waveform`` is pairs of a level and how many seconds it lasts."""
    receiver, received = Receiver(), []

    async def drive(ctx):
        ctx.set(receiver.rate, bit_rate(BAUD, clock_hz))
        for level, seconds in [(1, 1e-7), *waveform, (1, 1e-6)]:
            ctx.set(receiver.line, level)
            await ctx.delay(seconds)

    async def collect(ctx):
        async for *_, valid, byte in ctx.tick().sample(receiver.o.valid, receiver.o.payload):
            if valid:
                received.append(byte)

    simulate(receiver, clock_hz, drive, collect)
    return bytes(received)


@pytest.mark.parametrize("clock_hz", CLOCKS)
@pytest.mark.parametrize("error", [0.97, 1.03])
def test_receives_unbroken_bytes_from_a_host_that_is_3_percent_off(clock_hz, error):
    assert receive([(level, error / BAUD) for level in levels(CONTENT)], clock_hz) == CONTENT


def test_a_glitch_is_not_a_byte():
    waveform = [(0, 0.2 / BAUD), (1, 1 / BAUD), *((level, 1 / BAUD) for level in levels(b"A"))]
    assert receive(waveform, 80e6) == b"A"


@pytest.mark.parametrize("clock_hz", CLOCKS)
def test_every_edge_sent_is_within_a_cycle_or_two_of_its_time(clock_hz):
    transmitter, line = Transmitter(), []

    async def send(ctx):
        ctx.set(transmitter.rate, bit_rate(BAUD, clock_hz))
        for byte in CONTENT:
            ctx.set(transmitter.i.payload, byte)
            ctx.set(transmitter.i.valid, 1)
            await ctx.tick().until(transmitter.i.ready)
        ctx.set(transmitter.i.valid, 0)
        await ctx.delay(12 / BAUD)

    async def watch(ctx):
        async for *_, level in ctx.tick().sample(transmitter.line):
            line.append(level)

    def edges(samples):
        times = [n for n, (a, b) in enumerate(itertools.pairwise([1, *samples])) if a != b]
        return [time - times[0] for time in times]

    simulate(transmitter, clock_hz, send, watch)
    ideal = [bit * clock_hz / BAUD for bit in edges(levels(CONTENT))]
    assert edges(line) == pytest.approx(ideal, abs=2)
