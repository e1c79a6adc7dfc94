"""From a compiled layer back to floats, so that training can go on from an INT8 file."""

import torch

from compiler.graph import Graph
from compiler.ops.convolution import Kernel


def real_parameters(graph: Graph) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Each convolution's weight and bias, batch norm folded in, by its path in the module.

    A linear layer's weight has the four dimensions of a convolution's. A detector's first layer
    reads pixels from 0 to 1 less their mean: its weights are already divided by the deviation.
    """
    parameters = {}
    for op in graph.ops:
        if isinstance(op, Kernel):
            shift = op.shift + (0 if op.curve_shift is None else op.curve_shift)
            step = graph.quantisation[op.name].scales.flatten() * 0.5 ** shift.float()
            scales = graph.quantisation[op.inputs[0]].scales
            if scales.dim():
                by_group = scales.view(-1, *op.weight.shape[1:2], 1, 1)
                scales = by_group.repeat_interleave(len(op.weight) // len(by_group), 0)
            weight = op.weight * step.view(-1, 1, 1, 1) / scales
            parameters[op.name] = (weight, op.bias * step)
    return parameters
