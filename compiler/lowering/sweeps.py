"""How the depthwise engine sweeps a map: its commands, their time and their constants."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch.nn import functional

from compiler.lowering.finish import fold_output
from compiler.lowering.layout import Operand, ceil_div, cut
from compiler.lowering.window import MAX_SIDE, MAX_STEP, Window
from rtl.config import CoreConfig
from rtl.isa.convolution import DEPTHWISE_CHANNEL, DEPTHWISE_STEPS

CHANNEL_WORDS = DEPTHWISE_CHANNEL.size // 8
BLOCK_GAP = 4
BANK_CONFLICTS = 1.05


def channel_words(bias: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """The bytes of each block's channel words."""
    fields = bias % (1 << DEPTHWISE_CHANNEL["bias"].width)
    fields |= shift << DEPTHWISE_CHANNEL["shift"].offset
    return fields[..., None].view(torch.int8)[..., :CHANNEL_WORDS].transpose(1, 2).flatten(1)


def uniform_constants(blocks: int, lanes: int, weight: int | None, shift: int, zero: int) -> bytes:
    """Constants for channels that are all alike, with no weights if ``weight`` is None."""
    shifts = torch.full((blocks, lanes), shift)
    weights = b"" if weight is None else bytes([weight]) * shifts.numel()
    return weights + channel_words(fold_output(0 * shifts, shifts, zero), shifts).numpy().tobytes()


class Sweep:
    """A window on one core's engine, which takes each kernel row in groups of its taps.

    A command visits columns a dilation apart, so a dilated kernel takes several: its phases.
    """

    def __init__(self, window: Window, core: CoreConfig) -> None:
        along, taps = window.columns, core.depthwise_taps
        common = math.gcd(along.stride, along.dilation)
        self._window, self._taps = window, taps
        self._phases, self._stride = along.dilation // common, along.stride // common
        self.groups = ceil_div(along.kernel, taps)
        self._steps = window.rows.kernel * self.groups
        # At a stride of two the engine makes every window and drops half, unless the kernel's even
        # columns can be one group and its odd ones the other.
        self._interleaves = self._stride == 2 and self.groups == 2
        self._alternates = self._stride == 2 and not self._interleaves
        self._columns = taps + along.kernel // 2 if self._interleaves else along.kernel
        self._column_step = along.dilation * (2 if self._interleaves else min(self._stride, 1))
        self._group_step = along.dilation * (1 if self._interleaves else taps) * (self.groups > 1)
        self.weight_words = window.rows.kernel * self._columns

    @property
    def fits(self) -> bool:
        near = self._stride <= 2 and max(self._column_step, self._group_step) <= MAX_STEP
        return near and self._steps <= DEPTHWISE_STEPS and not self._window.is_oversize

    def in_order(self, weight: torch.Tensor) -> torch.Tensor:
        """A kernel with its columns as the engine takes them."""
        if not self._interleaves:
            return weight
        even, odd = weight[..., ::2], weight[..., 1::2]
        return torch.cat([functional.pad(even, (0, self._taps - even.shape[-1])), odd], -1)

    def commands(
        self, source: Operand, rows: range, block: int, columns: range
    ) -> Iterator[tuple[range, dict[str, Any]]]:
        """The output columns of each command for these outputs, and its fields for reading."""
        pieces = cut(columns, (MAX_SIDE - self._taps) // 2)
        for piece, phase in product(pieces, range(self._phases)):
            if part := piece[phase :: self._phases]:
                fields: dict[str, Any] = self._window.fields(source, rows, block, part)
                fields["window"] |= {
                    "kernel_columns": self._columns,
                    "column_step": self._column_step,
                    "column_dilation": self._group_step,
                }
                yield part, fields | {"alternate": self._alternates, "target_step": self._phases}

    def cycles(self, rows: float, columns: int, blocks: int, least: int = 1) -> int:
        """``least`` is the fewest cycles for each output word."""
        phases, filling = min(self._phases, columns), min(self._columns, self._taps)
        row = ((columns - phases) * (1 + self._alternates) + phases * filling) * self._steps
        loading = phases * (self.weight_words + CHANNEL_WORDS + BLOCK_GAP)
        return round(blocks * (loading + rows * max(row * BANK_CONFLICTS, columns * least)))
