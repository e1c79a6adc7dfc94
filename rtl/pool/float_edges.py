"""Where torchvision's float32 bin edges differ from exact ones.

It finds edge k of P as ``k * (L / P)``. Where that should be a whole number, rounding can leave it
just above, which adds a cell to the bin that ends there, or just below, which adds one to the bin
that starts there.
"""

import functools
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.pool import MAX_BOX_CELLS, MAX_ROI_BINS
from rtl.pool.payloads import BIN_INDEX


class Slip(NamedTuple):
    bins: int
    edge: int
    above: bool


@functools.cache
def slips() -> dict[Slip, list[int]]:
    """Each edge that float32 moves, with the lengths at which it does."""
    found = defaultdict(list)
    lengths = np.arange(1, MAX_BOX_CELLS + 1)
    for bins in range(1, MAX_ROI_BINS + 1):
        for edge in range(1, bins + 1):
            rounded = np.float32(edge) * (lengths.astype(np.float32) / np.float32(bins))
            exact, remainder = np.divmod(edge * lengths, bins)
            for n in np.flatnonzero((remainder == 0) & (rounded != exact)):
                above = bool(rounded[n] > exact[n])
                # No bin starts at the last edge.
                if above or edge < bins:
                    found[Slip(bins, edge, above)].append(int(lengths[n]))
    return dict(found)


class FloatEdges(wiring.Component):
    """Whether the end of the bin at ``index`` slips, from the cycle after ``look_up``.

    ``extent`` is one less than the box's cells.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "look_up": In(1),
                "extent": In(range(MAX_BOX_CELLS)),
                "bins": In(range(MAX_ROI_BINS)),
                "index": In(BIN_INDEX),
                "above": Out(1),
                "below": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        hits: dict[bool, list] = {True: [], False: []}
        for slip, lengths in slips().items():
            right_length = Signal()
            right_bins = Signal()
            with m.If(self.look_up):
                m.d.sync += right_length.eq(self.extent.matches(*(n - 1 for n in lengths)))
                m.d.sync += right_bins.eq(self.bins == slip.bins)
            later_bins = slip.bins - slip.edge
            here = self.index[: len(self.bins)] == later_bins - 1 if later_bins else self.index[-1]
            hits[slip.above].append(right_length & right_bins & here)
        m.d.comb += [self.above.eq(Cat(hits[True]).any()), self.below.eq(Cat(hits[False]).any())]
        return m
