"""Whatever their neighbours do within the rules, these parts never withdraw or change an offer."""

import pytest
from amaranth.hdl import Assert
from amaranth.lib.wiring import Out

from rtl import anchors
from rtl.boxes.engine import BoxEngine
from rtl.core import dma
from rtl.depthwise import DepthwiseEngine
from rtl.lib import gearbox
from rtl.lib.pipeline import Queue
from rtl.pointwise import PointwiseEngine
from rtl.pool import PoolEngine
from tests.formal.mutation import mutated
from tests.formal.proof import Proof

pytestmark = pytest.mark.tools

PARTS = {
    "anchors": anchors.AnchorGenerator,
    "narrowing gearbox": lambda: gearbox.Gearbox(8, 2),
    "widening gearbox": lambda: gearbox.Gearbox(2, 8),
    "load": lambda: dma.LoadEngine(lanes=8),
    "store": lambda: dma.StoreEngine(lanes=8),
    "pool": lambda: PoolEngine(lanes=8),
    "boxes": lambda: BoxEngine(lanes=8),
    "depthwise": lambda: DepthwiseEngine(lanes=8, dsps=0),
    "pointwise": lambda: PointwiseEngine(lanes=8, pixels=64, dsps=0),
}


def handshakes(dut):
    """Assume the rule of each stream that comes in, and assert it of each that goes out."""
    proof = Proof(dut)
    for path, member, _ in dut.signature.flatten(dut):
        if path[-1] == "valid":
            port = dut
            for name in path[:-1]:
                port = getattr(port, name)
            (proof.assert_stream if member.flow == Out else proof.assume_stream)(port)
    for queue in proof.find(Queue):
        stored, filled = proof.inner(f"{queue}.stored"), proof.inner(f"{queue}.filled")
        proof.m.d.comb += [Assert(filled == (stored != 0)), Assert(stored <= 1 << len(stored) - 1)]
    return proof


@pytest.mark.parametrize("part", PARTS)
def test_offers_are_kept(part, tmp_path):
    # A gearbox finds its part by a multiplication, which must therefore stay.
    assert handshakes(PARTS[part]()).holds(tmp_path, depth=2, abstract="gearbox" not in part)


def test_proof_finds_a_withdrawn_offer(tmp_path):
    broken = mutated(dma, "with m.If(self.requests.ready):", "with m.If(1):")
    assert not handshakes(broken.LoadEngine(lanes=8)).holds(tmp_path, depth=6, bounded=True)


def test_proof_finds_a_changed_payload(tmp_path):
    broken = mutated(gearbox, "with m.If(transfer(self.o)):", "with m.If(self.o.valid):")
    assert not handshakes(broken.Gearbox(8, 2)).holds(tmp_path, depth=6, bounded=True)
