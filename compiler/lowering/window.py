"""The geometry of a kernel that slides over a map."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from compiler.errors import UserError
from compiler.lowering.layout import Layout, Operand
from compiler.ops.convolution import Kernel
from rtl.isa.encoding import Fields
from rtl.isa.operands import ADDRESS_BITS, WINDOW

MAX_KERNEL, MAX_SIDE, MAX_STEP, MAX_PADDING, MAX_POSITION = (
    (1 << WINDOW[name].width) - 1 for name in ("kernel_rows", "rows", "row_step", "top", "right")
)


class Axis(NamedTuple):
    """How a kernel moves down a map's rows, or along its columns."""

    cells: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    """Before the first cell."""

    def under(self, outputs: range) -> range:
        """The positions from the first tap of these outputs to the last, padding included."""
        _, kernel, stride, dilation, padding = self
        reach = (kernel - 1) * dilation + 1 - padding
        return range(outputs[0] * stride - padding, outputs[-1] * stride + reach)

    def real(self, positions: range) -> range:
        start, stop, cells = positions.start, positions.stop, self.cells
        if start >= 0 and stop <= cells:
            return positions
        return range(min(max(start, 0), cells), min(max(stop, 0), cells))

    def part(self, taps: range) -> "Axis":
        """The same movement of only some of the kernel."""
        return self._replace(kernel=len(taps), padding=self.padding - taps.start * self.dilation)

    def simplified(self, outputs: int) -> "Axis":
        """Without a stride or a dilation that is never taken, and so need not be in range."""
        stride, dilation = (
            # A stride of two stays, since the order of a depthwise kernel's weights depends on it.
            self.stride if outputs > 1 or self.stride == 2 else 1,
            self.dilation if self.kernel > 1 else 1,
        )
        return self._replace(stride=stride, dilation=dilation)


@dataclass(frozen=True)
class Window:
    rows: Axis
    columns: Axis

    @classmethod
    def of(cls, op: Kernel, source: Layout) -> "Window":
        left, _, top, _ = op.padding
        _, rows, columns = op.shape(source.shape)
        return cls(
            Axis(source.rows, op.weight.shape[2], op.stride, op.dilation, top).simplified(rows),
            Axis(source.columns, op.weight.shape[3], op.stride, op.dilation, left).simplified(
                columns
            ),
        )

    @classmethod
    def single(cls, source: Layout) -> "Window":
        """Each output comes from the pixel in its place."""
        return cls(Axis(source.rows), Axis(source.columns))

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def is_oversize(self) -> bool:
        """Whether the kernel is too large for one command."""
        return max(self.rows.kernel, self.columns.kernel) > MAX_KERNEL

    def part(self, rows: range, columns: range) -> "Window":
        return replace(self, rows=self.rows.part(rows), columns=self.columns.part(columns))

    def check(self, name: str) -> None:
        for axis in (self.rows, self.columns):
            if max(axis.stride, axis.dilation) > MAX_STEP:
                raise UserError(f"{name}: strides and dilations may be at most {MAX_STEP}")
            if axis.padding > MAX_PADDING:
                raise UserError(f"{name}: padding may be at most {MAX_PADDING} wide")

    def source_rows(self, rows: range) -> range:
        """The real rows under these rows of outputs."""
        return self.rows.real(self.rows.under(rows)) if rows else rows

    def fields(self, source: Operand, rows: range, block: int, columns: range) -> dict[str, Fields]:
        """The ``source`` and ``window`` of a command that makes these outputs."""
        down, along = self.rows.under(rows), self.columns.under(columns)
        if max(len(down), len(along)) > MAX_POSITION:
            raise ValueError(f"a command's windows span over {MAX_POSITION} pixels")
        row_stride, row_jump = (
            source.row_stride * n % (1 << ADDRESS_BITS)
            for n in (self.rows.dilation, self.rows.stride)
        )
        return {
            "source": source.view(down.start, block, along.start) | {"row_stride": row_stride},
            "window": {
                "rows": len(rows),
                "columns": len(columns),
                "kernel_rows": self.rows.kernel,
                "kernel_columns": self.columns.kernel,
                "row_step": self.rows.stride,
                "column_step": self.columns.stride,
                "row_dilation": self.rows.dilation,
                "column_dilation": self.columns.dilation,
                "row_jump": row_jump,
                "top": max(-down.start, 0),
                "left": max(-along.start, 0),
                "bottom": min(max(self.rows.cells - down.start, 0), len(down)),
                "right": min(max(self.columns.cells - along.start, 0), len(along)),
            },
        }
