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

from compiler.float_graph.layers import Convolution, Samples
from compiler.ops.convolution import MAX_RESIDUAL_SHIFT, MAX_SHIFT

MAX_WEIGHT = 127
WINDOWS = 4096
"""How many of a layer's windows are sampled, over all calibration inputs."""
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
    zeros: Tensor,
    input_scale: float,
    output_scale: float,
) -> Rounded:
    """The integers that best give, from ``quantised``, what the layer gives from ``real``."""
    # Tensors are (groups, channels in a group, weights in a channel), in steps of the output.
    weight = layer.weight.reshape(layer.groups, len(layer.weight) // layer.groups, -1)
    weight = weight * (input_scale / output_scale)
    centred = (sample.float() - zeros.view(-1, 1, 1) for sample in quantised)
    count = -(-WINDOWS // len(real))
    real_mean = _mean(_windows(layer, sample, count) for sample in real) / input_scale
    windows = [_windows(layer, sample, count) for sample in centred]
    mean = _mean(windows)
    covariance = _covariance(windows, mean)

    variance = covariance.diagonal(dim1=-2, dim2=-1).flatten(1)[:, None, : weight.shape[-1]]
    shift = _best_shift(weight, variance)
    integers = _round_in_turn(weight * 2**shift, covariance)

    target = (layer.bias.view(shift.shape) / output_scale + weight @ real_mean) * 2**shift
    bias = target - integers @ mean
    # A bias beyond this saturates the output whatever the input, and might not fit.
    limit = (
        integers.abs().sum(-1, keepdim=True) * 255 + (256 + (256 << MAX_RESIDUAL_SHIFT)) * 2**shift
    )
    return Rounded(
        integers.reshape(layer.weight.shape).to(torch.int8),
        bias.clamp(-limit, limit).round().flatten().int(),
        shift.flatten().to(torch.uint8),
    )


def _windows(layer: Convolution, source: Tensor, count: int) -> Tensor:
    """At most ``count`` of the windows that a layer reads, as (groups, weights, windows)."""
    _, _, kernel_rows, kernel_columns = layer.weight.shape
    windows = functional.pad(source, layer.padding)
    windows = windows.unfold(1, kernel_rows, layer.stride).unfold(2, kernel_columns, layer.stride)
    _, rows, columns, _, _ = windows.shape
    chosen = torch.randperm(rows * columns, generator=torch.Generator().manual_seed(0))[:count]
    picked = windows.permute(0, 3, 4, 1, 2)[..., chosen // columns, chosen % columns]
    return picked.reshape(layer.groups, -1, len(chosen))


def _mean(windows: Iterable[Tensor]) -> Tensor:
    return torch.stack([sample.mean(-1, keepdim=True) for sample in windows]).mean(0)


def _covariance(windows: Sequence[Tensor], mean: Tensor) -> Tensor:
    """The covariance within each run, trusted less the fewer windows there were."""
    count = sum(sample.shape[-1] for sample in windows)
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
