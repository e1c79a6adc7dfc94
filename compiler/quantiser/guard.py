"""Measuring what quantising lost, and refusing a model that has lost too much."""

import sys
from collections.abc import Collection, Iterable, Mapping
from math import exp, log
from typing import NamedTuple

import torch
from torch import Tensor

from compiler.errors import UserError
from compiler.float_graph.graph import FloatGraph, Samples
from compiler.float_graph.layers import Affine

MAX_ERROR = 0.25
"""An output channel that is further off than this share of its spread does not track float."""
MAX_CLASS_ERROR = 0.3
MANY_CLASSES = 10
"""So many values for each sample are taken as class scores, of which only the order matters."""


class Loss(NamedTuple):
    """Mean squares, for each channel."""

    error: Tensor
    square: Tensor
    mean: Tensor
    draws: int
    """About how many of a channel's values are independent: a few in each sample."""

    @classmethod
    def of(cls, found: Iterable[Tensor], expected: Samples) -> "Loss":
        sums = torch.zeros(3, len(expected[0]), dtype=torch.float64)
        for x, y in zip(found, expected, strict=True):
            sums += torch.stack([z.sum((1, 2)) for z in ((x - y).square_(), y.square(), y)])
        count = sum(sample[0].numel() for sample in expected)
        error, square, mean = sums / count
        return cls(error, square, mean, min(count, 4 * len(expected)))

    @property
    def overall(self) -> float:
        """The root-mean-square error, as a share of the whole value's standard deviation."""
        return float(self.error.mean() / (self._whole_variance or 1)) ** 0.5

    @property
    def spreads(self) -> Tensor:
        """Each channel's standard deviation. With few values, its distance from zero counts too."""
        variance = _variance(self.square, self.mean) + self.square / self.draws**2
        return variance.where(variance > 0, variance.max().clamp(min=1e-12)).sqrt().float()

    def by_channel(self, *, may_be_dead: bool, are_classes: bool) -> Tensor:
        """Each channel's error, as a share of its own spread."""
        # After a ReLU, what little leaks through a closed channel is no measure of it.
        floor = float(self.square.mean().sqrt()) / 2 * may_be_dead
        if are_classes:
            # Scores are read against each other, however little the samples move them.
            floor = max(floor, float(self.square.median().minimum(self._whole_variance).sqrt()) / 2)
        return self.error.sqrt() / self.spreads.clamp(min=floor)

    @property
    def _whole_variance(self) -> Tensor:
        return _variance(self.square.mean(), self.mean.mean())


def _variance(square: Tensor, mean: Tensor) -> Tensor:
    """Values that hardly vary are measured against a twentieth of their size."""
    return (square - mean**2).clamp(min=square / 20**2)


def judge(graph: FloatGraph, losses: Mapping[str, Loss], alike: Collection[str]) -> None:
    """Show the outputs' error, or refuse it. The channels of those in ``alike`` are of one kind."""
    outputs = {}
    for name in graph.outputs:
        layer, loss = graph.by_name[name], losses[name]
        is_open = isinstance(layer, Affine) and not (layer.clamps or layer.curve)
        are_classes = graph.shapes[name][1:] == (1, 1) and len(loss.error) >= MANY_CLASSES
        errors = loss.by_channel(may_be_dead=not is_open, are_classes=are_classes)
        outputs[name] = errors = torch.tensor([loss.overall]) if name in alike else errors
        # The worst of many channels, each seen only a few times, is partly chance.
        chance = exp((2 * log(len(errors)) / loss.draws) ** 0.5)
        typical, worst = float(errors.square().mean().sqrt()), float(errors.max())
        limit = MAX_CLASS_ERROR if are_classes else MAX_ERROR
        if not (typical <= limit and worst <= limit * chance):
            lost = next((x for x, own in losses.items() if own.overall > MAX_ERROR / 2), name)
            where = f", and {worst:.0%} in channel {int(errors.argmax())}," * (len(errors) > 1)
            raise UserError(
                f"the INT8 model does not track the float model: {name} is off by {typical:.0%}"
                f"{where} on the calibration inputs; the loss grows large at {lost}"
            )
    every = torch.cat([*outputs.values()])
    print(
        f"INT8 error against float on the calibration inputs: {every.square().mean().sqrt():.1%} "
        f"of the outputs' spread, and {every.max():.1%} at worst",
        file=sys.stderr,
    )
