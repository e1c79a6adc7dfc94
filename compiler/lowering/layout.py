"""How a value's bytes are arranged in words, and where those words lie on chip."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch

from compiler.graph import Shape
from rtl.isa.operands import ADDRESS_BITS


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def cut(whole: range, size: int) -> list[range]:
    """Consecutive pieces of ``whole``, of which only the last may be shorter than ``size``."""
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def cut_evenly(whole: range, most: int) -> list[range]:
    """As few pieces of at most ``most`` as will do, with none much shorter than the rest."""
    count = ceil_div(len(whole), most)
    return [whole[len(whole) * n // count : len(whole) * (n + 1) // count] for n in range(count)]


class Runs(NamedTuple):
    """``runs`` runs of ``words`` words, which start ``stride`` apart."""

    start: int
    words: int
    runs: int = 1
    stride: int = 0

    @property
    def total(self) -> int:
        return self.words * self.runs


class Region(NamedTuple):
    """Some rows and blocks of a value, at its full width."""

    rows: range
    blocks: range


NOTHING = Region(range(0), range(0))


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout:
    """A value as words of [row][block][column]. Lanes that no channel uses hold noise."""

    rows: int
    blocks: int
    columns: int
    lanes: int
    slots: torch.Tensor
    """For each channel, ``block * lanes + lane``."""

    @classmethod
    def dense(cls, shape: Shape, lanes: int) -> "Layout":
        """Channels in their own order."""
        return cls(
            rows=shape.rows,
            blocks=ceil_div(shape.channels, lanes),
            columns=shape.columns,
            lanes=lanes,
            slots=torch.arange(shape.channels),
        )

    @property
    def shape(self) -> Shape:
        return Shape(len(self.slots), self.rows, self.columns)

    @property
    def row_words(self) -> int:
        return self.blocks * self.columns

    @property
    def words(self) -> int:
        return self.rows * self.row_words

    @property
    def whole(self) -> Region:
        return Region(range(self.rows), range(self.blocks))

    @property
    def is_dense(self) -> bool:
        return torch.equal(self.slots, torch.arange(len(self.slots)))

    @cached_property
    def used(self) -> range:
        """The blocks from the first that has a channel to the last."""
        return range(int(self.slots.min()) // self.lanes, int(self.slots.max()) // self.lanes + 1)

    def trimmed(self) -> "Layout":
        """The layout of the ``used`` blocks alone."""
        return replace(self, blocks=len(self.used), slots=self.slots - self.used.start * self.lanes)

    def spread(self, channels: torch.Tensor) -> torch.Tensor:
        """Turn a leading axis of channels into (blocks, lanes), with zeros in unused lanes."""
        slots = channels.new_zeros((self.blocks * self.lanes, *channels.shape[1:]))
        slots[self.slots] = channels
        return slots.unflatten(0, (self.blocks, self.lanes))

    def pack(self, value: torch.Tensor) -> bytes:
        return self.spread(value).permute(2, 0, 3, 1).numpy().tobytes()

    def unpack(self, content: bytes) -> torch.Tensor:
        words = torch.frombuffer(bytearray(content), dtype=torch.uint8)
        words = words.view(self.rows, self.blocks, self.columns, self.lanes)
        return words.permute(1, 3, 0, 2).flatten(0, 1)[self.slots]


class Operand(NamedTuple):
    """Part of a value in the scratchpad. Rows and blocks are counted as in the whole value."""

    base: int
    held: Region
    """What lies from ``base`` on, as [row][block][column]."""
    columns: int
    ring: bool = False
    """Whether later rows take the places of earlier ones."""
    gap: int = 0
    """Unused words after each row."""

    @property
    def row_stride(self) -> int:
        return len(self.held.blocks) * self.columns + self.gap

    def address(self, row: int = 0, block: int = 0, column: int = 0) -> int:
        """Where a word lies. Padding, at a negative row or column, has an address too."""
        row = row % len(self.held.rows) if self.ring and row > 0 else row - self.held.rows.start
        offset = row * self.row_stride + (block - self.held.blocks.start) * self.columns + column
        return (self.base + offset) % (1 << ADDRESS_BITS)

    def view(self, row: int = 0, block: int = 0, column: int = 0) -> dict[str, int]:
        """The fields of a ``VIEW`` whose corner is that word."""
        size = len(self.held.rows) * self.row_stride if self.ring else 0
        return {
            "address": self.address(row, block, column),
            "row_stride": self.row_stride,
            "block_stride": self.columns,
            "ring_end": self.base + size,
            "ring_size": size,
        }


def unwrapped(rows: range, *operands: Operand) -> list[range]:
    """``rows``, cut wherever one of the operands' rings starts again."""
    sizes = [len(operand.held.rows) for operand in operands if operand.ring]
    wraps = [row for row in rows[1:] if any(row % size == 0 for size in sizes)]
    return [range(*ends) for ends in pairwise([rows.start, *wraps, rows.stop])]
