"""How the depthwise engine sweeps a map: its commands, their time and their constants."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch

from compiler.lowering.finish import fold_output
from compiler.lowering.layout import Operand, ceil_div, cut
from compiler.lowering.window import MAX_SIDE, MAX_STEP, Axis, Window
from rtl.isa.convolution import DEPTHWISE_CHANNEL, DEPTHWISE_STEPS, DEPTHWISE_TAPS

CHANNEL_WORDS = DEPTHWISE_CHANNEL.size // 8
BLOCK_GAP = 4
BANK_CONFLICTS = 1.05


def kernel_steps(window: Window) -> int:
    return window.rows.kernel * ceil_div(window.columns.kernel, DEPTHWISE_TAPS)


def can_sweep(window: Window) -> bool:
    along = window.columns
    fits = kernel_steps(window) <= DEPTHWISE_STEPS and not window.is_oversize
    return fits and _phases(along)[1] <= 2 and _tap_groups(along) <= MAX_STEP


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


def _phases(along: Axis) -> tuple[int, int]:
    """A sweep visits columns a dilation apart: how many it takes, and the stride within one."""
    common = math.gcd(along.stride, along.dilation)
    return along.dilation // common, along.stride // common


def _tap_groups(along: Axis) -> int:
    """The columns between the groups of taps that the engine multiplies at once."""
    return DEPTHWISE_TAPS * along.dilation if along.kernel > DEPTHWISE_TAPS else 0


def sweeps(
    window: Window, source: Operand, rows: range, block: int, columns: range
) -> Iterator[tuple[range, dict[str, Any]]]:
    """The output columns of each command that these outputs take, and its fields for reading."""
    along = window.columns
    phases, stride = _phases(along)
    for piece, phase in product(cut(columns, MAX_SIDE // 2), range(phases)):
        if part := piece[phase::phases]:
            fields: dict[str, Any] = window.fields(source, rows, block, part)
            step = along.dilation if stride else 0
            fields["window"] |= {"column_step": step, "column_dilation": _tap_groups(along)}
            yield part, fields | {"alternate": stride == 2, "target_step": phases}


def engine_cycles(window: Window, rows: float, columns: int, blocks: int, least: int = 1) -> int:
    """``least`` is the fewest cycles for each output word."""
    phases, stride = _phases(window.columns)
    phases, stride = min(phases, columns), max(stride, 1)
    row = ((columns - phases) * stride + phases * DEPTHWISE_TAPS) * kernel_steps(window)
    loading = phases * (window.taps + CHANNEL_WORDS + BLOCK_GAP)
    return round(blocks * (loading + rows * max(row * BANK_CONFLICTS, columns * least)))
