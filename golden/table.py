"""Any function from a byte to a byte."""

import torch


def look_up(source: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    return table.index_select(0, source.flatten().int()).view(source.shape)
