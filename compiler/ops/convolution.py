"""Ops that run on the pointwise array and the depthwise engine.

Each ends the same way: an integer sum is divided by ``2**shift``, rounded half up, moved to the
output's zero point and clamped. The compiler chooses weight scales so that a shift is all it takes.
"""

from dataclasses import dataclass

import torch

from compiler.errors import UserError
from compiler.graph import Op, Shape
from golden.depthwise import depthwise
from golden.pointwise import pointwise, upsample
from golden.requantise import activate, requantise
from rtl.isa.convolution import DEPTHWISE_CHANNEL, POINTWISE_CHANNEL
from rtl.isa.operands import CURVE_SEGMENTS, CURVE_SHIFT_BITS, KNOT_BITS, RISE_BITS, SHIFT_BITS

MAX_SHIFT = (1 << SHIFT_BITS) - 1
MAX_RESIDUAL_SHIFT = 2
MAX_CURVE_SHIFT = (1 << CURVE_SHIFT_BITS) - 1


def _fits(numbers: torch.Tensor, bits: int) -> bool:
    return -(1 << bits - 1) <= int(numbers.min()) and int(numbers.max()) < 1 << bits - 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Requantised(Op):
    input_zero: int = 0
    output_zero: int = 0
    low: int = 0
    high: int = 255

    def _output(
        self, sums: torch.Tensor, shift: torch.Tensor, addend: torch.Tensor | int = 0
    ) -> torch.Tensor:
        return requantise(sums, shift, addend + self.output_zero, self.low, self.high)

    def _check_sums(self, largest: int, bits: int) -> None:
        # The margin is for the zero points and rounding that are folded into the bias.
        if largest + (2048 << MAX_SHIFT) >= 1 << (bits - 1):
            raise UserError(f"{self.name}: its sums could overflow the {bits}-bit accumulator")


@dataclass(frozen=True, kw_only=True, eq=False)
class Kernel(Requantised):
    weight: torch.Tensor
    """int8, laid out as ``nn.Conv2d``'s."""
    bias: torch.Tensor
    """int32, for each output channel."""
    shift: torch.Tensor
    """uint8, for each output channel."""
    stride: int = 1
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Left, right, top, bottom."""
    dilation: int = 1
    curve: torch.Tensor | None = None
    """int16 knots of an activation function, which the shifted sum goes through unclamped."""
    rectify: bool = False
    """Whether the curve is added to a ReLU."""
    curve_shift: torch.Tensor | None = None
    """uint8, for each output channel: the shift from the curve's result to the output."""

    def __post_init__(self) -> None:
        knots, shift = self.curve, self.curve_shift
        if knots is None and shift is None:
            return
        if knots is None or shift is None or knots.shape != (CURVE_SEGMENTS + 1,):
            raise UserError(f"{self.name}: a curve has {CURVE_SEGMENTS + 1} knots, and shifts")
        if not (_fits(knots, KNOT_BITS) and _fits(knots.long().diff(), RISE_BITS)):
            raise UserError(f"{self.name}: its activation's curve is too high or too steep")
        if (
            shift.shape != self.shift.shape
            or not 0 <= shift.min() <= shift.max() <= MAX_CURVE_SHIFT
        ):
            raise UserError(
                f"{self.name}: each channel needs a curve shift of 0 to {MAX_CURVE_SHIFT}"
            )

    def shape(self, *inputs: Shape) -> Shape:
        channels = len(self.weight)
        kernel_rows, kernel_columns = ((n - 1) * self.dilation + 1 for n in self.weight.shape[2:])
        left, right, top, bottom = self.padding
        rows = (inputs[0].rows + top + bottom - kernel_rows) // self.stride + 1
        columns = (inputs[0].columns + left + right - kernel_columns) // self.stride + 1
        if min(rows, columns) < 1:
            raise UserError(f"{self.name}: the input is smaller than its kernel")
        return Shape(channels, rows, columns)

    def _finish(self, sums: torch.Tensor, addend: torch.Tensor | int = 0) -> torch.Tensor:
        if self.curve is None or self.curve_shift is None:
            return self._output(sums, self.shift, addend)
        curved = activate(sums, self.shift, self.curve, self.rectify)
        return self._output(curved, self.curve_shift, addend)

    def _largest_sum(self) -> int:
        return int((self.weight.long().abs().sum((1, 2, 3)) * 255 + self.bias.long().abs()).max())


@dataclass(frozen=True, kw_only=True, eq=False)
class Conv(Kernel):
    """A dense convolution or linear layer. A second input is a residual, added before the clamp.

    The residual's scale is the output's times ``2**residual_shift``.
    """

    groups: int = 1
    channel_zeros: tuple[int, ...] = ()
    """For a layer that reads pixels: each channel's zero point, in place of ``input_zero``."""
    residual_zero: int = 0
    residual_shift: int = 0
    upsample: bool = False
    """Whether the residual is half the size, and is doubled by nearest neighbour."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_sums(self._largest_sum(), POINTWISE_CHANNEL["bias"].width)

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        zeros = torch.tensor(self.channel_zeros or (self.input_zero,))
        sums = pointwise(
            inputs[0],
            zeros,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
        )
        if len(inputs) == 1:
            return self._finish(sums)
        residual = upsample(inputs[1], sums.shape[1:]) if self.upsample else inputs[1]
        addend = (residual.int() - self.residual_zero) * 2**self.residual_shift
        return self._finish(sums, addend)


@dataclass(frozen=True, kw_only=True, eq=False)
class Depthwise(Kernel):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_sums(self._largest_sum(), DEPTHWISE_CHANNEL["bias"].width)

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        sums = depthwise(
            inputs[0],
            self.input_zero,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.dilation,
        )
        return self._finish(sums)


@dataclass(frozen=True, kw_only=True, eq=False)
class ChannelScale(Requantised):
    """Squeeze-and-excite's product. The second input is a gate of 0 to 127 for each channel."""

    shift: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        products = (inputs[0].int() - self.input_zero) * inputs[1].int()
        return self._output(products, torch.tensor([self.shift]))


@dataclass(frozen=True, kw_only=True, eq=False)
class Product(Requantised):
    """The product of two maps of one shape. The second's bytes are read as -128 to 127."""

    shift: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        products = (inputs[0].int() - self.input_zero) * inputs[1].view(torch.int8).int()
        return self._output(products, torch.tensor([self.shift]))


@dataclass(frozen=True, kw_only=True, eq=False)
class GlobalAverage(Requantised):
    """The mean of each channel, times ``gain``: the input's scale over the output's."""

    gain: float
    by_row: bool = False
    """Whether each row has a mean of its own."""

    def pixels(self, source: Shape) -> int:
        """In one mean."""
        return source.columns * (1 if self.by_row else source.rows)

    def multiplier(self, source: Shape) -> tuple[int, int]:
        """The weight and the shift that together come nearest to ``gain`` over the pixel count."""
        pixels = self.pixels(source)
        ratio = self.gain / pixels
        # Half of the accumulator's range is for the sum, and a large map's weight must leave room.
        most = min(127, (1 << (DEPTHWISE_CHANNEL["bias"].width - 2)) // (256 * pixels))
        shift = max((s for s in range(MAX_SHIFT + 1) if round(ratio * 2**s) <= most), default=0)
        weight = round(ratio * 2**shift)
        if not 1 <= weight <= most:
            raise UserError(f"{self.name}: cannot average {source.rows}x{source.columns} pixels")
        return weight, shift

    def shape(self, *inputs: Shape) -> Shape:
        self.multiplier(inputs[0])
        return Shape(inputs[0].channels, inputs[0].rows if self.by_row else 1, 1)

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        weight, shift = self.multiplier(Shape(*inputs[0].shape))
        sums = (inputs[0].int() - self.input_zero).sum(2 if self.by_row else (1, 2), keepdim=True)
        return self._output(sums * weight, torch.tensor([shift]))
