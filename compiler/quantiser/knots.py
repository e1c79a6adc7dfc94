"""Fitting an activation function with the knots that a convolution's output stage holds."""

from collections.abc import Iterable
from math import ceil, log2
from typing import NamedTuple

import torch
from torch import Tensor

from compiler.float_graph.layers import Curve
from golden.requantise import REACH, SEGMENT
from rtl.isa.operands import CURVE_SEGMENTS, CURVE_SHIFT_BITS, KNOT_BITS, RISE_BITS

MAX_CURVE_SHIFT = (1 << CURVE_SHIFT_BITS) - 1
_HALF = CURVE_SEGMENTS * SEGMENT // 2


class Fit(NamedTuple):
    error: float
    step: float
    """The unit of the curve's argument."""
    knots: Tensor


def best_fit(curve: Curve, arguments: Tensor, steps: Iterable[float] = ()) -> Fit:
    """Of these steps, the one that loses least on typical ``arguments``, with its knots."""
    fits = (_fit(curve, arguments, step) for step in steps or _likely_steps(arguments))
    return min(fits, key=lambda fit: fit.error)


def best_gate_fit(curve: Curve, arguments: Tensor, unit: float) -> Fit:
    """The same for a curve that is flat at both ends, whose result counts in ``unit``."""
    fits = (_fit(curve, arguments, 2 ** (-n / 2), unit) for n in range(13, 18))
    return min(fits, key=lambda fit: fit.error)


def _likely_steps(arguments: Tensor) -> list[float]:
    """From the finest that reaches the largest argument, to one whose knots span them all."""
    widest = float(arguments.abs().max()) or 1
    finest = max(float(arguments.max()), widest / 100) / REACH
    return [2 ** (n / 2) for n in range(ceil(2 * log2(finest)), ceil(2 * log2(widest / _HALF)) + 2)]


def _fit(curve: Curve, arguments: Tensor, step: float, unit: float | None = None) -> Fit:
    """With no ``unit``, the result counts in steps too, and the knots are added to a ReLU."""
    slope, unit = float(unit is None), unit or step
    x = (arguments / step).clamp(-REACH, REACH).double()
    wanted = curve(arguments.clone()) / unit - slope * x.relu()
    place = (x.clamp(-_HALF, _HALF - 1) + _HALF) / SEGMENT
    index, share = place.long(), place.frac()

    # Least squares, drawn to the function's own values where there are few arguments.
    grid = torch.linspace(-_HALF, _HALF, CURVE_SEGMENTS + 1)
    normal = torch.eye(len(grid), dtype=torch.float64) * 3
    moments = (curve(grid * step) / unit - slope * grid.relu()).double() * 3
    ends = (index, 1 - share), (index + 1, share)
    for row, weight in ends:
        moments.index_add_(0, row, weight * wanted)
        for column, other in ends:
            normal.view(-1).index_add_(0, row * len(grid) + column, weight * other)
    knots = torch.linalg.solve(normal, moments).round()

    most, steepest = (1 << KNOT_BITS - 1) - 1, (1 << RISE_BITS - 1) - 1
    heights = knots.diff(prepend=knots[:1]).clamp(-steepest, steepest).cumsum(0)
    middle = CURVE_SEGMENTS // 2
    knots = (heights - heights[middle] + knots[middle]).clamp(-most, most)
    error = (knots[index].lerp(knots[index + 1], share) - wanted).square().mean()
    # The argument and the result are each rounded.
    return Fit(
        float(error + 1 / 12) * unit**2 + (slope or 1 / 16) * step**2 / 12,
        step,
        knots.to(torch.int16),
    )
