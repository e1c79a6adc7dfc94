"""The AXI ports keep the bus's rules, whatever the core and the other side do."""

import pytest
from amaranth.hdl import Assert, Assume, Signal

from rtl.io.axi import control, master
from rtl.io.axi.bus import PAGE_BITS
from rtl.lib.ports import BURST_BEATS, transfer
from tests.formal.mutation import mutated
from tests.formal.proof import Proof

pytestmark = pytest.mark.tools


def inside_a_burst(request):
    return request.address[: BURST_BEATS.bit_length() - 1] + request.length < BURST_BEATS


def bursts(module):
    """Every channel keeps its offers, and every burst stays in one page of the window."""
    dut = module.AxiMaster()
    proof = Proof(dut)
    m = proof.m
    # The registers hold the window still while the core runs.
    base, pages = proof.constant(dut.base_page), proof.constant(dut.pages)
    m.d.comb += Assume(inside_a_burst(dut.memory.request.payload))
    for port in (dut.bus.ar, dut.bus.aw, dut.bus.w, dut.memory.read):
        proof.assert_stream(port)
    for channel in (dut.bus.ar, dut.bus.aw):
        burst = channel.payload
        page = (burst.addr[PAGE_BITS:] - base)[: len(base)]
        with m.If(channel.valid):
            m.d.comb += [
                Assert(burst.addr[:PAGE_BITS] + (burst.len + 1) * 8 <= 1 << PAGE_BITS),
                Assert(burst.len < 16),
                Assert((page < pages) | (page == 0)),
            ]

    spare, held = (module.CHECKED(s) for s in proof.driven("checked") if s.reset_less)
    with m.If(proof.inner("second")):
        m.d.comb += Assert(proof.inner("checked.o__valid") & (held.request.length >= 16))
    full = {"o__valid": (held, 1), "room": (spare, 0)}
    for flag, (checked, level) in full.items():
        with m.If(proof.inner(f"checked.{flag}") == level):
            page = checked.request.address[master.PAGE_BEAT_BITS :]
            m.d.comb += [
                Assert(inside_a_burst(checked.request)),
                Assert(checked.inside == (page < pages)),
            ]
    return proof


def responses(module):
    """Each access gets one response, after it was taken, and a start never finds the core busy."""
    dut = module.AxiControl(identity=0)
    proof = Proof(dut)
    m, bus = proof.m, dut.bus
    for port in (bus.aw, bus.w, bus.ar):
        proof.assume_stream(port)
    for asked, answer in ((bus.aw, bus.b), (bus.w, bus.b), (bus.ar, bus.r)):
        owed = Signal(2)
        m.d.sync += owed.eq(owed + transfer(asked) - transfer(answer))
        proof.assert_stream(answer)
        if answer is bus.b:
            m.d.comb += Assert(owed == answer.valid)
        else:
            fetching = sum(signal for signal in proof.driven() if signal.name == "delayed")
            m.d.comb += [Assert(owed == answer.valid + fetching), Assert(owed == ~asked.ready)]

    was_busy = proof.past(dut.control.busy)
    m.d.comb += Assume(dut.control.busy == proof.past(dut.control.start) | was_busy & proof.free(1))
    with m.If(dut.control.busy):
        m.d.comb += Assert(~dut.control.start & proof.inner("status_busy"))
    return proof


CASES = {bursts: master, responses: control}


@pytest.mark.parametrize("rules", CASES)
def test_rules_hold(rules, tmp_path):
    assert rules(CASES[rules]).holds(tmp_path, depth=3)


@pytest.mark.parametrize(
    ("rules", "right", "wrong"),
    [
        (bursts, "< self.pages", "<= self.pages"),
        (bursts, "len.eq(bursts.payload.length)", "len.eq(bursts.payload.length + 1)"),
        (responses, " & ~b.valid & ~taking", " & ~taking"),
        (responses, "start.eq(start & ~busy)", "start.eq(start)"),
    ],
)
def test_proof_finds_a_fault(rules, right, wrong, tmp_path):
    assert not rules(mutated(CASES[rules], right, wrong)).holds(tmp_path, depth=9, bounded=True)
