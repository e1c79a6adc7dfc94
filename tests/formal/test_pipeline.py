"""The buffers keep the handshake rules, and pass every payload on once and in order."""

from unittest import mock

import pytest
from amaranth.hdl import Assert, Assume, Const, Signal

from rtl.lib import pipeline, ram
from rtl.lib.ports import transfer
from tests.formal.mutation import mutated
from tests.formal.proof import Proof

pytestmark = pytest.mark.tools

BITS = 4
DEPTH = 4


def numbered(buffer):
    """A buffer never looks at its payloads, so counting up is as good as any other input."""
    proof = Proof(buffer)
    m = proof.m
    sent, received = Signal(BITS), Signal(BITS)
    m.d.sync += [
        sent.eq(sent + transfer(buffer.i)),
        received.eq(received + transfer(buffer.o)),
    ]
    proof.assume_stream(buffer.i)
    proof.assert_stream(buffer.o)
    with m.If(buffer.i.valid):
        m.d.comb += Assume(buffer.i.payload == sent)
    with m.If(buffer.o.valid):
        m.d.comb += Assert(buffer.o.payload == received)
    return proof, received, (sent - received)[:BITS]


def stage(module):
    buffer = module.Stage(BITS)
    proof, _, inside = numbered(buffer)
    proof.m.d.comb += Assert(inside == buffer.o.valid)
    return proof


def skid(module):
    buffer = module.Skid(BITS)
    proof, received, inside = numbered(buffer)
    spare, _ = (signal for signal in proof.driven() if signal.reset_less)
    proof.m.d.comb += Assert(inside == buffer.o.valid + ~buffer.i.ready)
    with proof.m.If(~buffer.i.ready):
        proof.m.d.comb += Assert(buffer.o.valid)
        proof.m.d.comb += Assert(spare == (received + 1)[:BITS])
    return proof


def queue(module, *, block_ram=False):
    limit = {"LOGIC_RAM_DEPTH": 0 if block_ram else DEPTH}
    with mock.patch.multiple(module, **limit), mock.patch.multiple(ram, **limit):
        buffer = module.Queue(BITS, DEPTH)
        proof, received, inside = numbered(buffer)
    m = proof.m
    head, tail, stored = (proof.inner(name) for name in ("read_address", "write_address", "stored"))
    fetched = proof.inner("i__valid") if block_ram else Const(0)
    ahead = buffer.o.valid + fetched
    m.d.comb += [
        Assert(buffer.level == inside),
        Assert(inside == stored + ahead),
        Assert(stored <= DEPTH),
        Assert((head + stored)[: len(tail)] == tail),
        Assert(proof.inner("filled") == (stored != 0)),
    ]
    with m.If(fetched):
        m.d.comb += Assert(proof.inner("i__payload") == (received + buffer.o.valid)[:BITS])
    for n in range(DEPTH):
        with m.If(stored > n):
            m.d.comb += Assert(proof.row("ram.memory", head + n) == (received + ahead + n)[:BITS])
    return proof


def block_queue(module):
    return queue(module, block_ram=True)


FAULTS = {
    stage: ("self.i.ready.eq(self.o.ready | ~self.o.valid)", "self.i.ready.eq(1)"),
    skid: ("m.d.sync += room.eq(0)", "m.d.sync += room.eq(1)"),
    queue: ("self.i.ready.eq(~stored[-1])", "self.i.ready.eq(1)"),
    block_queue: ("ram.read.eq(output.i.ready | ~output.i.valid)", "ram.read.eq(1)"),
}


@pytest.mark.parametrize("buffer", FAULTS)
def test_buffer_is_a_lossless_stream(buffer, tmp_path):
    assert buffer(pipeline).holds(tmp_path, depth=2)


@pytest.mark.parametrize("buffer", FAULTS)
def test_proof_finds_a_fault(buffer, tmp_path):
    broken = mutated(pipeline, *FAULTS[buffer])
    assert not buffer(broken).holds(tmp_path, depth=DEPTH + 6, bounded=True)
