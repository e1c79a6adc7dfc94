"""How a picture lies in external memory, and the words that the load engine makes of it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch.nn import functional

from compiler.graph import Shape
from compiler.lowering.layout import Layout, ceil_div
from compiler.lowering.window import Axis, Window
from compiler.ops.convolution import Conv
from rtl.isa.encoding import Fields
from rtl.isa.transfer import BEAT_BYTES, PICTURE

MAX_CHANNELS = PICTURE["border"].shape.length
"""An input of no more channels than this is a picture."""


class Picture(NamedTuple):
    """Plain rows of pixels, with channels interleaved. Each row is padded to whole beats."""

    channels: int
    rows: int
    columns: int

    @property
    def row_bytes(self) -> int:
        return ceil_div(self.columns * self.channels, BEAT_BYTES) * BEAT_BYTES

    @property
    def size(self) -> int:
        return self.rows * self.row_bytes

    def pack(self, value: torch.Tensor) -> bytes:
        """``value`` is (channels, rows, columns)."""
        rows = value.permute(1, 2, 0).flatten(1)
        return functional.pad(rows, (0, self.row_bytes - rows.shape[1])).numpy().tobytes()


@dataclass(frozen=True, kw_only=True)
class Patches:
    """A value whose words each hold a run of a picture's pixels, filling lanes that would idle.

    The picture has a border around it. Runs start ``pitch`` pixels apart, and so may overlap.
    """

    source: str
    picture: Picture
    lanes: int
    rows: int
    columns: int
    pitch: int = 1
    top: int = 0
    left: int = 0
    border: tuple[int, ...] = (0,)
    """For each channel, or for all."""
    dense: bool = False
    """Whether only each run's first pixel is wanted, in the lowest lanes."""

    @property
    def unit(self) -> int:
        """The bytes that the load engine moves in a cycle."""
        return 3 if self.picture.channels == 3 and not self.dense else 1

    @property
    def row_units(self) -> int:
        return self.lanes // self.unit + (self.columns - 1) * self._units(self.pitch)

    @property
    def layout(self) -> Layout:
        used = (
            range(self.picture.channels)
            if self.dense
            else range(self.lanes % self.unit, self.lanes)
        )
        slots = torch.tensor(used)
        return Layout(rows=self.rows, blocks=1, columns=self.columns, lanes=self.lanes, slots=slots)

    @property
    def real_rows(self) -> range:
        return range(self.top, self.top + self.picture.rows)

    def fields(self, *, blank: bool) -> Fields:
        """The ``PICTURE`` of a load of real rows, or of ``blank`` ones from the border."""
        first = self._units(self.left)
        count = min(self._units(self.picture.columns), self.row_units - first)
        border = bytes(self.border * MAX_CHANNELS)[:MAX_CHANNELS]
        return {
            "used": 1,
            "triple": self.unit == 3,
            "blank": blank or count <= 0,
            "pitch": self._units(self.pitch),
            "phase": ((1 - first) * self.unit - 1) % BEAT_BYTES,
            "first": first,
            "last": max(first + count - 1, 0),
            "units": self.row_units,
            "beats": ceil_div(max(count, 0) * self.unit, BEAT_BYTES),
            "border": int.from_bytes(border, "little"),
        }

    def arrange(self, value: torch.Tensor) -> torch.Tensor:
        """The result, as (channels, rows, columns), for a test bench that has no load engine."""
        span = len(self.layout.slots) // len(value)
        size = self.rows, (self.columns - 1) * self.pitch + span
        padded = (
            torch.tensor(self.border, dtype=torch.uint8)
            .view(-1, 1, 1)
            .expand(len(value), *size)
            .clone()
        )
        inside = padded[:, self.top :, self.left :][:, : value.shape[1], : value.shape[2]]
        inside.copy_(value[:, : inside.shape[1], : inside.shape[2]])
        return padded.unfold(2, span, self.pitch).permute(3, 0, 1, 2).flatten(0, 1)

    def _units(self, pixels: int) -> int:
        return pixels * self.picture.channels // self.unit


def plain_patches(source: str, picture: Picture, lanes: int) -> Patches:
    """The picture itself, as a word for each pixel."""
    _, rows, columns = picture
    return Patches(
        source=source, picture=picture, lanes=lanes, rows=rows, columns=columns, dense=True
    )


def read_patches(op: Conv, picture: Picture, lanes: int) -> tuple[Patches, Conv, Window]:
    """A convolution of a picture, as one of patches that has the same result."""
    _, rows, columns = op.shape(Shape(*picture))
    weight = op.weight.new_zeros((*op.weight.shape[:3], (op.weight.shape[3] - 1) * op.dilation + 1))
    weight[..., :: op.dilation] = op.weight
    span, width = lanes // picture.channels, weight.shape[3]
    stride = span if columns == 1 and width > span else op.stride

    def taps(pitch: int) -> int:
        return ceil_div(max(width - span, 0), span - span % pitch) + 1

    pitch = min((n for n in range(span, 0, -1) if stride % n == 0), key=taps)
    down = Axis(0, weight.shape[2], op.stride, op.dilation).simplified(rows)
    along = Axis(0, taps(pitch), stride // pitch, span // pitch).simplified(columns)
    patches = Patches(
        source=op.inputs[0],
        picture=picture,
        lanes=lanes,
        rows=len(down.under(range(rows))),
        columns=len(along.under(range(columns))),
        pitch=pitch,
        top=op.padding[2],
        left=op.padding[0],
        border=op.channel_zeros or (op.input_zero,),
    )

    # Where runs overlap, a kernel column is taken from the last run that holds it.
    reach = span - span % pitch
    tap = (torch.arange(width) // reach).clamp(max=along.kernel - 1)
    spread = weight.new_zeros((len(weight), span, *weight.shape[1:3], along.kernel))
    spread[:, torch.arange(width) - tap * reach, :, :, tap] = weight.permute(3, 0, 1, 2)
    offsets = (weight.long().sum((2, 3)) * torch.tensor(patches.border)).sum(1)
    lowered = replace(
        op, weight=spread.flatten(1, 2), bias=op.bias - offsets, input_zero=0, channel_zeros=()
    )
    window = Window(down._replace(cells=patches.rows), along._replace(cells=patches.columns))
    return patches, lowered, window
