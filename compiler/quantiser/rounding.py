"""Choosing a convolution's shifts, integer weights and bias.

The core requantises by a shift alone, so a channel's weight scale is fixed up to a power of two and
its weights use 7 to 8 bits. Two things win that back. Each weight's rounding error is passed on to
the weights not yet rounded, as far as their inputs are correlated (the method of GPTQ, Frantar et
al. 2022), and the bias takes up whatever error is left on average.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from compiler.float_graph.graph import Samples
from compiler.float_graph.layers import Convolution
from compiler.graph import Quantisation
from compiler.ops.convolution import MAX_RESIDUAL_SHIFT, MAX_SHIFT
from golden.pointwise import windows as windows_of
from golden.requantise import REACH

MAX_BIAS = 1 << 25
"""It leaves room for the sum in the narrowest accumulator."""
MAX_WEIGHT = 127
WINDOWS = 4096
"""How many of a layer's windows are sampled, over all calibration inputs."""
SHUT_WINDOWS = 30
"""In a bias, all of a channel's windows together count for so many at which it is open."""
RUN = 128
"""Errors pass between runs of this many weights, which keeps the work linear in a layer's size."""


class Rounded(NamedTuple):
    weight: Tensor
    bias: Tensor
    shift: Tensor


def round_convolution(
    layer: Convolution,
    real: Samples,
    quantised: Samples,
    source: Quantisation,
    output_scales: Tensor,
) -> Rounded:
    """The integers that best give, from ``quantised``, what the layer gives from ``real``."""
    # Tensors are (groups, channels in a group, weights in a channel), in steps of the output.
    input_scales = source.scales.expand(len(real[0]), 1, 1).reshape(layer.groups, 1, -1, 1, 1)
    weight = (layer.weight.unflatten(0, (layer.groups, -1)) * input_scales).flatten(2)
    weight = weight / output_scales.reshape(layer.groups, -1, 1)
    offset = (layer.bias / output_scales).view(layer.groups, -1, 1)
    count = -(-WINDOWS // len(real))
    windows = [_windows(layer, sample - source.zeros, count) for sample in quantised]
    covariance = _covariance(windows)

    variance = covariance.diagonal(dim1=-2, dim2=-1).flatten(1)[:, None, : weight.shape[-1]]
    # A bias beyond this saturates the output whatever the input.
    reach = weight.abs().sum(-1, keepdim=True) * 255
    reach += REACH if layer.curve else 256 + (256 << MAX_RESIDUAL_SHIFT)
    offset = offset.clamp(-reach, reach)
    roomy = (MAX_BIAS / offset.abs()).log2().floor().clamp(min=0)
    shift = _best_shift(weight, variance).minimum(roomy)
    integers = _round_in_turn(weight * 2**shift, covariance)

    wanted = (offset + weight @ _windows(layer, sample / source.scales, count) for sample in real)
    given = (integers @ sample / 2**shift for sample in windows)
    bias = _best_bias(wanted, given, rectified=bool(layer.curve) or layer.low == 0) * 2**shift
    limit = MAX_BIAS + integers.abs().sum(-1, keepdim=True) * 255
    return Rounded(
        integers.reshape(layer.weight.shape).to(torch.int8),
        bias.clamp(-limit, limit).round().flatten().int(),
        shift.flatten().to(torch.uint8),
    )


def _windows(layer: Convolution, source: Tensor, count: int) -> Tensor:
    """At most ``count`` of the windows that a layer reads, as (groups, weights, windows)."""
    padded = functional.pad(source, layer.padding)
    windows = windows_of(padded, layer.weight.shape[2:], layer.stride, layer.dilation)
    rows, columns = windows.shape[-2:]
    chosen = torch.randperm(rows * columns, generator=torch.Generator().manual_seed(0))[:count]
    picked = windows[..., chosen // columns, chosen % columns]
    return picked.reshape(layer.groups, -1, len(chosen))


def _best_bias(wanted: Iterable[Tensor], given: Iterable[Tensor], *, rectified: bool) -> Tensor:
    """What ``given`` lacks on average, and before a ReLU or the like, where that is open.

    Noise lifts the background of a sparse map. A bias that answered it would lower the peaks, and
    layer upon layer of that wipes a detector's objects out.
    """
    sums = torch.zeros(())
    for target, found in zip(wanted, given, strict=True):
        lack, is_open = target - found, (target > 0) | (not rectified)
        terms = (lack * is_open, is_open, lack, torch.ones_like(lack))
        sums = sums + torch.stack([term.sum(-1, keepdim=True) for term in terms])
    open_lack, opened, lack, count = sums
    return (open_lack + SHUT_WINDOWS * lack / count) / (opened + SHUT_WINDOWS)


def _covariance(windows: Sequence[Tensor]) -> Tensor:
    """The covariance within each run, trusted less the fewer windows there were."""
    count = sum(sample.shape[-1] for sample in windows)
    mean = torch.stack([sample.mean(-1, keepdim=True) for sample in windows]).mean(0)
    runs = (_runs((sample - mean).mT) for sample in windows)
    covariance = reduce(torch.add, (run.mT @ run for run in runs)) / count
    variance = covariance.diagonal(dim1=-2, dim2=-1)
    doubt = 0.01 + 0.25 * variance.shape[-1] / count
    variance += 1 + doubt * variance.mean((1, 2), keepdim=True)
    return covariance


def _runs(values: Tensor) -> Tensor:
    """Cut (groups, rows, weights) into (groups, runs, rows, weights in a run)."""
    length = min(RUN, values.shape[-1])
    padded = functional.pad(values, (0, -values.shape[-1] % length))
    return padded.unflatten(-1, (-1, length)).transpose(1, 2)


def _best_shift(weight: Tensor, variance: Tensor) -> Tensor:
    """The largest shift at which no weight clips, or one more if clipping costs less."""
    largest = weight.abs().amax(-1, keepdim=True)
    safe = (MAX_WEIGHT / largest).log2().floor().clamp(0, MAX_SHIFT)
    bold = (safe + 1).clamp(max=MAX_SHIFT)

    def error(shift: Tensor) -> Tensor:
        rounded = _nearest(weight * 2**shift) / 2**shift
        return ((rounded - weight).square() * variance).sum(-1, keepdim=True)

    return torch.where(error(bold) < error(safe), bold, safe)


def _nearest(weight: Tensor) -> Tensor:
    return weight.round().clamp(-MAX_WEIGHT, MAX_WEIGHT)


def _round_in_turn(weight: Tensor, covariance: Tensor) -> Tensor:
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance.double()))
    spread = torch.linalg.cholesky(inverse).float()
    # A position in the run comes before the channels, so that each step reads whole rows.
    runs = _runs(weight).mT.contiguous()
    errors = torch.zeros_like(runs)
    for index in range(runs.shape[-2]):
        here = slice(index, index + 1)
        wanted = runs[..., here, :] - spread[..., here, :index] @ errors[..., :index, :]
        runs[..., here, :] = _nearest(wanted)
        errors[..., here, :] = (wanted - runs[..., here, :]) / spread[..., here, here]
    return runs.permute(0, 3, 1, 2).flatten(2)[..., : weight.shape[-1]]
