"""The ways in which a group may cut up its work."""

from enum import Enum, auto
from typing import NamedTuple


class Style(Enum):
    RINGS = auto()
    """Every value has a ring of rows, with all its channels."""
    SLICES = auto()
    """Values that are made and used channel by channel exist only a slice at a time."""
    STREAMED = auto()
    """As slices, and a lone convolution loads its input again for each block that it makes."""
    CARRIED = auto()
    """As streamed, with more sums than the accumulators hold. The others wait in the scratchpad."""

    @property
    def streams(self) -> bool:
        return self in (Style.STREAMED, Style.CARRIED)


class Buffering(Enum):
    ROOMY = auto()
    TIGHT = auto()
    """Just enough for the engines to overlap, which leaves more room for whole values."""
    LEAN = auto()
    """The least memory, even though engines must then take turns."""


class Tiling(NamedTuple):
    height: int
    """Rows in a band, of the tallest value that leaves the group."""
    style: Style
    buffering: Buffering = Buffering.ROOMY

    @property
    def lean(self) -> bool:
        return self.buffering is Buffering.LEAN

    @property
    def tight(self) -> bool:
        return self.buffering is Buffering.TIGHT
