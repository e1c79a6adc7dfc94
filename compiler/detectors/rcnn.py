"""Quantising a torchvision ``FasterRCNN``, from pixels to final boxes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import torch
from torch.utils._pytree import tree_map
from torchvision.models.detection import FasterRCNN

from compiler.box_lists import read_boxes
from compiler.detectors import rcnn_parts as parts
from compiler.detectors.framing import IMAGE, IMAGE_SIZE, Framing
from compiler.detectors.rcnn_parts import DETECTIONS, POOLED, PROPOSALS
from compiler.errors import UserError
from compiler.float_graph.folding import fuse, read_through_convolution
from compiler.float_graph.layers import Convolution, Layer, Samples
from compiler.graph import Graph, Quantisation, Shape
from compiler.network import for_inference
from compiler.quantiser.calibration import calibrate, choose_samples
from compiler.quantiser.fitting import check_fits
from compiler.quantiser.quantise import Quantiser
from compiler.quantiser.refinement import refine
from compiler.readers.tracing import Tracer
from compiler.readers.values import Value
from rtl.config import Target

TRACED_SIDE = 512
"""Any size would do at which every level's stride comes out whole."""
MAX_BOXES = 4096
"""How many proposals, over all pictures, calibrate the head."""


class Rcnn:
    """A detector traced into float layers. Making one refuses what the core cannot run."""

    def __init__(self, model: FasterRCNN, target: Target) -> None:
        self.model = for_inference(model)
        self.framing = Framing.of(model.transform)
        self._mean = torch.tensor(model.transform.image_mean).view(-1, 1, 1)
        self._deviation = torch.tensor(model.transform.image_std).view(-1, 1, 1)
        tracer = Tracer()
        parts.refuse_unknown_parts(self.model, tracer)
        maps = self._trace_trunk(tracer)
        pool = parts.find_pool(self.model)
        if pool is None or getattr(pool, "aligned", False):
            tracer.refuse(POOLED, "it must hold a RoIPool, or a RoIAlign that is not aligned")
            raise tracer.error()
        self._pool = pool
        shrinkage = {name: TRACED_SIDE / shape.rows for name, shape in maps.items()}
        try:
            self._pooling = parts.pooling_op(pool, shrinkage)
        except UserError as error:
            tracer.refuse(POOLED, str(error).removeprefix(f"{POOLED}: "))
        self._trace_head(tracer, (next(iter(maps.values())).channels, *parts.bins(pool)))
        if tracer.refusals:
            raise tracer.error()
        check_fits([*self._trunk, *self._head], target)

    def _trace_trunk(self, tracer: Tracer) -> dict[str, Shape]:
        """Returns the maps to pool."""
        image = Value.of(IMAGE, (len(self._mean), TRACED_SIDE, TRACED_SIDE))
        traced = tracer.trace(parts.Trunk(self.model), image)
        layers, self._trunk_outputs = fuse(traced)
        layers = read_through_convolution(layers, IMAGE, len(self._mean))
        self._trunk = list(map(self._with_deviation, layers))
        named = tree_map(self._trunk_outputs.__getitem__, traced.nesting)
        self._logits, self._deltas, self._maps = named
        if not self._maps:
            raise UserError(f"{POOLED}: the backbone returns none of its featmap_names")
        indices = traced.nesting[-1].values()
        return {self._trunk_outputs[index]: traced.outputs[index].shape for index in indices}

    def _with_deviation(self, layer: Layer) -> Layer:
        """The rest of normalisation, the mean, becomes the image's zero points."""
        if isinstance(layer, Convolution) and layer.inputs[0] == IMAGE:
            return replace(layer, weight=layer.weight / self._deviation)
        return layer

    def _trace_head(self, tracer: Tracer, sizes: tuple[int, ...]) -> None:
        # Each box is one pixel of the pooled value, so linear layers become 1x1 convolutions.
        pooled = Value(POOLED, Shape(prod(sizes), 1, 1), sizes)
        traced = tracer.trace(parts.Head(self.model), pooled)
        layers, self._head_outputs = fuse(traced)
        self._head = read_through_convolution(layers, POOLED, prod(sizes))
        self.class_count = traced.outputs[0].shape.channels - 1

    @torch.no_grad()
    def quantise(self, pictures: Sequence[torch.Tensor]) -> tuple[Graph, dict[str, float]]:
        """The graph and each layer's error, calibrated on pictures given as bytes."""
        first = self.framing.input_shapes(*pictures[0].shape[1:])[IMAGE]
        frames = [self.framing.inputs(pictures[n]) for n in choose_samples(len(pictures), first)]
        quantiser = Quantiser(channel_zeros={IMAGE: self.framing.background})
        self._quantise_trunk(quantiser, [frame[IMAGE] for frame in frames])

        quantiser.quantised |= {name: [frame[name] for frame in frames] for name in frames[0]}
        known = quantiser.quantisation
        quantiser.add_op(parts.proposing_op(self.model, self._logits, self._deltas, known))
        known[POOLED] = known[self._pooling.inputs[1]]
        self._quantise_head(quantiser, self._pool_proposals(quantiser))
        logits, deltas = self._head_outputs
        quantiser.ops.append(parts.detecting_op(self.model, logits, deltas, known))
        return quantiser.graph([IMAGE, IMAGE_SIZE], [DETECTIONS]), quantiser.errors

    def _quantise_trunk(self, quantiser: Quantiser, frames: Samples) -> None:
        background = torch.tensor(self.framing.background).view(-1, 1, 1)
        # Padding has the background's bytes, and stands for the mean exactly.
        real = [((frame / 255 - self._mean) * (frame != background)) for frame in frames]
        layers = refine(self._trunk, {IMAGE: real}, self._trunk_outputs)
        together = [list(self._maps.values())]
        quantiser.quantisation |= calibrate(layers, {IMAGE: real}, self._trunk_outputs, together)
        quantiser.quantisation[IMAGE] = Quantisation(1 / 255, 0)
        quantiser.real, quantiser.quantised = {IMAGE: real}, {IMAGE: frames}
        quantiser.add_layers(layers, self._trunk_outputs)
        trunk = parts.Trunk(self.model)
        quantiser.check_tracks(
            self._trunk_outputs, [trunk(x[None] / self._deviation) for x in real]
        )

    def _pool_proposals(self, quantiser: Quantiser) -> Samples:
        """Pool the INT8 proposals from both versions' maps. Returns the float boxes, as batches."""
        op = replace(self._pooling, zero=quantiser.quantisation[POOLED].zero)
        quantiser.ops.append(op)
        proposals = quantiser.quantised[PROPOSALS]
        real, quantised = [], []
        for n, slots in enumerate(proposals):
            slots = slots[..., :: -(-slots.shape[-1] * len(proposals) // MAX_BOXES)]
            boxes, _, _ = read_boxes(slots)
            if len(boxes):
                maps = {key: quantiser.real[name][n] for key, name in self._maps.items()}
                size = quantiser.quantised[IMAGE][n].shape[1:]
                real.append(parts.pool_floats(self._pool, maps, boxes, (size[0], size[1])))
                pooled = op.golden(slots, *(quantiser.quantised[x][n] for x in op.inputs[1:]))
                quantised.append(pooled.flatten(1)[:, None, : len(boxes)])
        if not real:
            raise UserError("the detector proposes no box in any calibration picture")
        quantiser.real = {POOLED: [_as_row(boxes) for boxes in real]}
        quantiser.quantised = {POOLED: quantised}
        return real

    def _quantise_head(self, quantiser: Quantiser, pooled: Samples) -> None:
        chosen = calibrate(self._head, quantiser.real, self._head_outputs)
        quantiser.quantisation |= {name: q for name, q in chosen.items() if name != POOLED}
        quantiser.add_layers(self._head, self._head_outputs)
        head = parts.Head(self.model)
        quantiser.check_tracks(self._head_outputs, [tree_map(_as_row, head(x)) for x in pooled])


def _as_row(boxes: torch.Tensor) -> torch.Tensor:
    return boxes.flatten(1).T[:, None]
