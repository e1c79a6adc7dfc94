"""The geometry of a kernel that slides over a map."""

from dataclasses import dataclass

from compiler.errors import UserError
from compiler.lowering.layout import Layout, Operand
from compiler.ops.convolution import Kernel
from rtl.isa.encoding import Fields
from rtl.isa.operands import WINDOW

MAX_KERNEL = (1 << WINDOW["kernel_rows"].width) - 1
MAX_SIDE = (1 << WINDOW["rows"].width) - 1


@dataclass(frozen=True, kw_only=True)
class Window:
    source: Layout
    kernel_rows: int = 1
    kernel_columns: int = 1
    stride: int = 1
    top: int = 0
    left: int = 0

    @classmethod
    def of(cls, op: Kernel, source: Layout) -> "Window":
        left, _, top, _ = op.padding
        return cls(
            source=source,
            kernel_rows=op.weight.shape[2],
            kernel_columns=op.weight.shape[3],
            stride=op.stride,
            top=top,
            left=left,
        )

    def check(self, name: str) -> None:
        if max(self.kernel_rows, self.kernel_columns, self.top, self.left) > MAX_KERNEL:
            raise UserError(f"{name}: kernels and padding may be at most {MAX_KERNEL} wide")
        if self.stride not in (1, 2):
            raise UserError(f"{name}: only a layer that reads the input may have a stride above 2")

    def source_rows(self, rows: range) -> range:
        """The real rows under these rows of outputs."""
        first = rows.start * self.stride - self.top
        stop = first + (len(rows) - 1) * self.stride + self.kernel_rows
        height = self.source.rows
        return range(min(max(first, 0), height), min(max(stop, 0), height))

    def fields(self, source: Operand, rows: range, block: int, columns: range) -> dict[str, Fields]:
        """The ``source`` and ``window`` of a command that makes these outputs."""
        row = rows.start * self.stride - self.top
        column = columns.start * self.stride - self.left
        height = (len(rows) - 1) * self.stride + self.kernel_rows
        width = (len(columns) - 1) * self.stride + self.kernel_columns
        return {
            "source": source.view(row, block, column),
            "window": {
                "rows": len(rows),
                "columns": len(columns),
                "kernel_rows": self.kernel_rows,
                "kernel_columns": self.kernel_columns,
                "stride_two": self.stride == 2,
                "top": max(-row, 0),
                "left": max(-column, 0),
                "bottom": min(max(self.source.rows - row, 0), height),
                "right": min(max(self.source.columns - column, 0), width),
            },
        }
