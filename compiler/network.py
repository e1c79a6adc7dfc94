"""Quantising a module that takes one tensor: a classifier, a backbone or the like."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from compiler.errors import UserError
from compiler.float_graph.folding import fuse
from compiler.graph import Graph
from compiler.quantiser.calibration import calibrate, choose_samples
from compiler.quantiser.fitting import check_fits
from compiler.quantiser.quantise import Quantiser
from compiler.quantiser.refinement import refine
from compiler.readers.tracing import Tracer
from compiler.readers.values import Value
from rtl.config import Target

INPUT = "input"

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class Signature:
    """How the module's tensors map to the graph's values. Sizes are those of one sample."""

    input_sizes: tuple[int, ...]
    outputs: tuple[tuple[str, tuple[int, ...]], ...]
    """Each output's value and sizes."""
    nesting: Any
    """What the module returns, with an index into ``outputs`` in place of each tensor."""


class QuantisedNetwork(NamedTuple):
    graph: Graph
    signature: Signature
    errors: dict[str, float]


def for_inference(model: Model) -> Model:
    """A copy to work on, so that the user's own keeps its mode, type and device."""
    return copy.deepcopy(model).to("cpu", torch.float32).eval().requires_grad_(False)


@torch.no_grad()
def quantise_network(model: nn.Module, batch: torch.Tensor, target: Target) -> QuantisedNetwork:
    if not 2 <= batch.dim() <= 4 or not batch.numel():
        raise UserError(
            "calibration must be a batch of (channels, rows, columns), (channels, length) or "
            f"(features) inputs, not {tuple(batch.shape)}"
        )
    if batch.min() == batch.max():
        raise UserError("calibration is all one value; it must be typical inputs")
    model = for_inference(model)
    source = Value.of(INPUT, tuple(batch.shape[1:]))
    tracer = Tracer()
    traced = tracer.trace(model, source)
    if tracer.refusals:
        raise tracer.error()
    layers, outputs = fuse(traced)
    check_fits(layers, target)

    batch = batch[choose_samples(len(batch), source.sizes)]
    samples = list(batch.reshape(-1, *source.shape))
    layers = refine(layers, {INPUT: samples}, outputs)
    quantisation = calibrate(layers, {INPUT: samples}, outputs)
    quantiser = Quantiser(
        quantisation=quantisation,
        real={INPUT: samples},
        quantised={INPUT: list(map(quantisation[INPUT].quantise, samples))},
    )
    quantiser.add_layers(layers, outputs)
    quantiser.check_tracks(outputs, [model(sample.clone()) for sample in batch.split(1)])

    signature = Signature(
        input_sizes=source.sizes,
        outputs=tuple(zip(outputs, (value.sizes for value in traced.outputs), strict=True)),
        nesting=traced.nesting,
    )
    return QuantisedNetwork(quantiser.graph([INPUT], outputs), signature, quantiser.errors)
