"""Dense convolutions that the array runs two columns at a time, by ``rtl.pointwise.pairing``."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from compiler.graph import Shape
from compiler.lowering.layout import Layout, Region
from compiler.lowering.pointwise import ConvStep, channel_words
from compiler.lowering.step import Places
from compiler.lowering.window import Axis
from compiler.ops.convolution import Kernel
from rtl.config import CoreConfig
from rtl.isa.convolution import POINTWISE_CHANNEL

DIFFERENCE_OFFSET = 255
REFILL_GAP = 6
"""Cycles, beyond those that move words, from one pair of passes' last weights to the next's."""


def can_pair(op: Kernel, source: Shape, result: Shape, core: CoreConfig) -> bool:
    """Whether the kernel and the rows are of the kind that a command takes ``in_pairs``."""
    kernel = op.weight.shape[3], op.stride, op.dilation, op.padding[0]
    is_even = source.columns == result.columns and result.columns % 2 == 0
    fits = result.columns <= core.accumulator_pixels
    return core.winograd and kernel == (3, 1, 1, 1) and is_even and fits


def dense_step(op: Kernel, sources: Sequence[Layout], shape: Shape, core: CoreConfig) -> ConvStep:
    if can_pair(op, sources[0].shape, shape, core):
        step = PairedStep(op, sources, shape, core)
        odd_bias = step.finish.channels()[0] - step.surplus(step.weights())[1]
        if odd_bias.abs().max() < 1 << POINTWISE_CHANNEL["odd_bias"].width - 1:
            return step
    return ConvStep(op, sources, shape, core)


class PairedStep(ConvStep):
    tiles_together = 3

    def weights(self) -> torch.Tensor:
        """As [target block][kernel row][source block][left, right, middle][target][source lane]."""
        return super().weights()[:, :, [0, 2, 1]].transpose(2, 3)

    def surplus(self, weights: torch.Tensor) -> torch.Tensor:
        """As [even or odd column][block][lane]."""

        def total(terms: torch.Tensor) -> torch.Tensor:
            return terms.sum((1, 2, 4))

        def gained(tiles: torch.Tensor, offset: int) -> torch.Tensor:
            """What each product has beyond its true value, as [...][target lane][1]."""
            pairs = (tiles[..., ::2] * tiles[..., 1::2]).sum(-1, keepdim=True)
            return pairs + offset * tiles.sum(-1, keepdim=True)

        left, right, middle = weights.int().unbind(3)
        q, r = gained(left + right - middle, DIFFERENCE_OFFSET), gained(left + right + middle, 0)
        even = gained(left, DIFFERENCE_OFFSET) + (r + q >> 1)
        odd = gained(right, DIFFERENCE_OFFSET) + (r - q - 1 >> 1)
        zeros = self.op.input_zero * total(left + right + middle)
        return torch.stack([total(even), total(odd)]) + zeros

    def channels(self, surplus: torch.Tensor) -> torch.Tensor:
        bias, shift = self.finish.channels()
        return channel_words(bias - surplus[0], shift, bias - surplus[1])

    def _block_cycles(self, pixels: float) -> float:
        lanes, triples = self.core.lanes, self.tiles // self.tiles_together
        both = max(pixels, lanes + 1) + max(pixels, 2 * lanes + REFILL_GAP)
        return triples * both + max(3 * (lanes + 1) + self.header_words - both, 0)

    def _fields(self, tile: Region, columns: range, places: Places) -> dict[str, object]:
        assert len(columns) == self.result.columns
        unpadded = replace(self.window, columns=Axis(len(columns), kernel=3))
        block = self.source_blocks.start
        return super()._fields(tile, columns, places) | {
            **unpadded.fields(places.sources[0], tile.rows, block, columns),
            "in_pairs": 1,
        }
