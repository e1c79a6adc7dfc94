"""The op that runs on the table engine."""

from dataclasses import dataclass

import torch

from compiler.graph import Op, Shape
from golden.table import look_up


@dataclass(frozen=True, kw_only=True, eq=False)
class Table(Op):
    """An activation function, or a change of quantisation: byte ``q`` becomes ``table[q]``."""

    table: torch.Tensor
    """256 uint8 values."""

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        return look_up(inputs[0], self.table)
