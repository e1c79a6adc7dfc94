import random
import zlib

from amaranth.sim import Simulator

from fpga_rcnn.driver.wires import decode, encode, seal
from rtl.io.link import frames as buffers
from rtl.io.link import serial as framing
from rtl.io.link.protocol import ESCAPE, FLAG

AWKWARD = bytes([FLAG, ESCAPE, ESCAPE, FLAG ^ 0x20, FLAG, 0])


def run(design, bench):
    simulator = Simulator(design)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()


def deframe(line):
    """Nothing is read until all of ``line`` has arrived."""
    deframer, frames = framing.Deframer(), [b""]

    async def bench(ctx):
        for byte in line:
            ctx.set(deframer.i.payload, byte)
            for valid in 1, 0, 0, 0:
                ctx.set(deframer.i.valid, valid)
                await ctx.tick()
        ctx.set(deframer.o.ready, 1)
        for _ in range(4 * len(line)):
            *_, valid, symbol = await ctx.tick().sample(deframer.o.valid, deframer.o.payload)
            if valid and symbol.end:
                frames.append(b"")
            elif valid:
                frames[-1] += bytes([symbol.byte])

    run(deframer, bench)
    assert frames.pop() == b""
    return frames


def test_damage_at_any_byte_drops_that_frame_alone():
    frame, line = encode(AWKWARD), b""
    for n in range(1, len(frame) - 1):
        for damaged in b"", frame[n : n + 1] * 2, bytes([frame[n] ^ 4]):
            line += frame[:n] + damaged + frame[n + 1 :] + encode(bytes([n]))
    survivors = [bytes([n]) for n in range(1, len(frame) - 1) for _ in range(3)]
    assert [content for content in deframe(line) if content != AWKWARD] == survivors


def test_a_frame_that_does_not_fit_is_dropped_whole(monkeypatch):
    monkeypatch.setattr(buffers, "BUFFER_BYTES", 64)
    for length in range(46, 68):
        arrived = deframe(encode(AWKWARD) + encode(bytes(length)))
        assert arrived == [AWKWARD, bytes(length)][: 2 if length <= 52 else 1]


def test_frames_are_what_the_host_would_send():
    rng = random.Random(0)
    escaped_crc = next(c for n in range(256) if zlib.crc32(c := bytes([n])) >> 24 == FLAG)
    contents = [AWKWARD, escaped_crc, rng.randbytes(20)]
    symbols = [
        s for content in contents for s in (*({"byte": b} for b in seal(content)), {"end": 1})
    ]
    framer, line = framing.Framer(), bytearray()

    async def bench(ctx):
        for _ in range(1000):
            offer, ready = bool(symbols), rng.random() < 0.5
            ctx.set(framer.i.payload, symbols[0] if offer else {})
            ctx.set(framer.i.valid, offer)
            ctx.set(framer.o.ready, ready)
            *_, taken, valid, byte = await ctx.tick().sample(
                framer.i.ready, framer.o.valid, framer.o.payload
            )
            if offer and taken:
                symbols.pop(0)
            if valid and ready:
                line.append(byte)

    run(framer, bench)
    assert line == b"".join(map(encode, contents))
    assert [decode(frame) for frame in bytes(line).split(bytes([FLAG])) if frame] == contents
