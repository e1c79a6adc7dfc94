"""The constants and fields that take a sum to an output byte, on either convolution engine."""

import torch

from compiler.errors import UserError
from compiler.lowering.layout import Layout
from compiler.ops.convolution import Kernel
from rtl.config import CoreConfig
from rtl.isa.encoding import Fields
from rtl.isa.operands import CURVE_SHIFT_BITS, KNOT_BITS, KNOT_WORDS, RISE_BITS, SEGMENT


def fold_output(bias: torch.Tensor, shift: torch.Tensor, offset: int) -> torch.Tensor:
    """The bias that makes a flooring shift round half up, and adds ``offset`` to the result."""
    return bias + offset * (1 << shift) + ((1 << shift) >> 1)


class Finish:
    """``offset`` is what the output's and the residual's zero points add.

    Without a curve it goes into the bias, and the curve's words are none.
    """

    def __init__(self, op: Kernel, result: Layout, offset: int, core: CoreConfig) -> None:
        self._op, self._result, self._offset = op, result, offset
        curved = op.curve is not None
        if curved and not core.general_layers:
            raise UserError(f"{op.name}: this board's core has no activations but ReLU and ReLU6")
        self.knot_words, self.shift_words = KNOT_WORDS * curved, int(curved)

    def fields(self) -> Fields:
        op = self._op
        curve = {"used": 1, "rectify": op.rectify, "offset": self._offset}
        return {
            "clamp": {"low": op.low, "high": op.high},
            "curve": curve if self.knot_words else {},
        }

    def channels(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Each lane's bias and shift, as [block][lane]."""
        bias, shift = (self._result.spread(t.long()) for t in (self._op.bias, self._op.shift))
        return fold_output(bias, shift, 0 if self.knot_words else self._offset), shift

    def knots(self) -> torch.Tensor:
        """Bytes."""
        if self._op.curve is None:
            return torch.empty(0, dtype=torch.int8)
        knots = self._op.curve.long()
        segments = knots[:-1] % (1 << KNOT_BITS) | knots.diff() % (1 << RISE_BITS) << KNOT_BITS
        return self._words(segments[::2] | segments[1::2] << SEGMENT.size).flatten()

    def shifts(self) -> torch.Tensor:
        """Bytes for each block."""
        if self._op.curve_shift is None:
            return torch.empty((self._result.blocks, 0), dtype=torch.int8)
        places = torch.arange(self._result.lanes) * CURVE_SHIFT_BITS
        return self._words((self._result.spread(self._op.curve_shift.long()) << places).sum(1))

    def _words(self, numbers: torch.Tensor) -> torch.Tensor:
        low = numbers[:, None].view(torch.int8)
        return torch.nn.functional.pad(low, (0, self._result.lanes - low.shape[1]))
