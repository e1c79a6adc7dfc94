"""Measuring what quantising lost, and refusing a model that has lost too much."""

import sys
from collections.abc import Iterable, Mapping
from math import exp, log
from typing import NamedTuple

import torch
from torch import Tensor

from compiler.errors import UserError
from compiler.float_graph.graph import Samples

MAX_ERROR = 0.3
"""An output channel that is further off than this share of its spread does not track float."""


class Loss(NamedTuple):
    """Mean squares, for each channel."""

    error: Tensor
    square: Tensor
    mean: Tensor
    count: int

    @classmethod
    def of(cls, found: Iterable[Tensor], expected: Samples) -> "Loss":
        sums = torch.zeros(3, len(expected[0]), dtype=torch.float64)
        for x, y in zip(found, expected, strict=True):
            sums += torch.stack([z.sum((1, 2)) for z in ((x - y).square_(), y.square(), y)])
        count = sum(sample[0].numel() for sample in expected)
        error, square, mean = sums / count
        return cls(error, square, mean, count)

    @property
    def overall(self) -> float:
        """The root-mean-square error, as a share of the whole value's standard deviation."""
        spread = _variance(self.square.mean(), self.mean.mean())
        return float(self.error.mean() / (spread or 1)) ** 0.5

    def by_channel(self, *, may_be_dead: bool) -> Tensor:
        """Each channel's error, as a share of its own spread."""
        # With few values, a channel's distance from zero is the better measure of its size.
        spread = _variance(self.square, self.mean) + self.square / self.count
        if may_be_dead:
            # After a ReLU, what little leaks through a closed channel is no measure of it.
            spread = spread.clamp(min=float(self.square.mean()) / 4)
        return (self.error / spread.where(spread > 0, spread.max().clamp(min=1e-12))).sqrt()


def _variance(square: Tensor, mean: Tensor) -> Tensor:
    """Values that hardly vary are measured against a twentieth of their size."""
    return (square - mean**2).clamp(min=square / 20**2)


def judge(outputs: Mapping[str, tuple[Tensor, int]], layers: Mapping[str, float]) -> None:
    """Show the outputs' error, or refuse it. Each has its channels' errors and sample size."""
    for name, (errors, count) in outputs.items():
        # The worst of many channels, each seen only a few times, is partly chance.
        chance = exp((2 * log(len(errors)) / count) ** 0.5)
        typical, worst = float(errors.square().mean().sqrt()), float(errors.max())
        if not (typical <= MAX_ERROR and worst <= MAX_ERROR * chance):
            lost = next((x for x, error in layers.items() if error > MAX_ERROR / 2), name)
            where = f", and {worst:.0%} in channel {int(errors.argmax())}," * (len(errors) > 1)
            raise UserError(
                f"the INT8 model does not track the float model: {name} is off by {typical:.0%}"
                f"{where} on the calibration inputs; the loss grows large at {lost}"
            )
    every = torch.cat([errors for errors, _ in outputs.values()])
    print(
        f"INT8 error against float on the calibration inputs: {every.square().mean().sqrt():.1%} "
        f"of the outputs' spread, and {every.max():.1%} at worst",
        file=sys.stderr,
    )
