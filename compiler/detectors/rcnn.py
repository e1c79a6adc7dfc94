"""Compiling a torchvision ``FasterRCNN``, from pixels to final boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_map
from torchvision.models.detection import FasterRCNN

from compiler.box_lists import read_boxes
from compiler.detectors import rcnn_parts as parts
from compiler.detectors.framing import IMAGE, IMAGE_SIZE, Framing
from compiler.detectors.rcnn_parts import DETECTIONS, POOLED, PROPOSALS
from compiler.detectors.rcnn_twin import require_stock
from compiler.errors import UserError
from compiler.float_graph.graph import FloatGraph, Samples, apply
from compiler.floats import plain_floats
from compiler.graph import Graph, Shape
from compiler.ops.pool import RoiOp
from compiler.quantiser import Given, Quantised, quantise
from compiler.quantiser.calibration import choose_samples
from compiler.quantiser.fitting import check_fits
from compiler.readers import Reading, for_inference, read_module
from compiler.readers.refusals import refusal
from rtl.config import Target

TRACED_SIDE = 512
"""Any size would do at which every level's stride comes out whole."""
MAX_BOXES = 4096
"""How many proposals, over all pictures, calibrate the head."""
CHECKED_BOXES = 16


class Part(NamedTuple):
    reading: Reading
    graph: FloatGraph
    outputs: Any
    """What the module returns, with each value's name in its place."""


class Rcnn:
    """A detector read into two float graphs. Making one refuses what the core cannot run."""

    @plain_floats()
    def __init__(self, model: FasterRCNN, target: Target) -> None:
        self.model = model = for_inference(model)
        self._preparation = parts.preparation(model)
        background = tuple(map(round, self._preparation.mean))
        self.framing = replace(Framing.of(model.transform), background=background)
        self._complaints, self._taken = parts.unknown_parts(model), {PROPOSALS, POOLED, DETECTIONS}
        if POOLED in self._complaints:
            raise refusal(self._complaints)

        sizes: tuple[int, ...] = (self.framing.channels, TRACED_SIDE, TRACED_SIDE)
        trunk = self._read(parts.Trunk(model), sizes, input=IMAGE)
        maps = [trunk.output_sizes[index][1:] for index in trunk.nesting[-1].values()]
        if not maps:
            raise UserError(f"{POOLED}: the backbone returns none of its featmap_names")
        try:
            self._pooling = parts.pooling_op(model, [TRACED_SIDE / size[1] for size in maps])
        except UserError as error:
            self._complaints[POOLED] = str(error).removeprefix(f"{POOLED}: ")
        # Each box is one pixel of the pooled value, so linear layers become 1x1 convolutions.
        sizes = (maps[0][0], *parts.bins(model))
        head = self._read(parts.Head(model), sizes, input=POOLED, shape=Shape(prod(sizes), 1, 1))
        if self._complaints:
            raise refusal(self._complaints)

        self._trunk, self._head = _part(trunk), _part(head)
        if any(shape[1:] != (1, 1) for shape in self._head.graph.shapes.values()):
            raise refusal({"roi_heads.box_head": "it may hold linear layers, but no convolutions"})
        check_fits([*self._trunk.graph.layers, *self._head.graph.layers], target)
        self.class_count = head.output_sizes[0][-1] - 1

    def _read(self, module: nn.Module, sizes: tuple[int, ...], **options: Any) -> Reading:
        reading = read_module(module, sizes, taken=self._taken, **options)
        self._complaints |= reading.complaints(on_core=True)
        return reading

    @plain_floats()
    def quantise(self, pictures: Sequence[torch.Tensor]) -> tuple[Graph, dict[str, float]]:
        """The graph and each layer's error, calibrated on pictures given as bytes."""
        first = self.framing.input_shapes(*pictures[0].shape[1:])[IMAGE]
        pictures = [pictures[n] for n in choose_samples(len(pictures), first)]
        frames = [self.framing.inputs(picture) for picture in pictures]
        values = {name: [frame[name] for frame in frames] for name in (IMAGE, IMAGE_SIZE)}
        require_stock(self.model, self._pooling, pictures)
        self._verify_trunk(values[IMAGE])

        logits, deltas, maps = self._trunk.outputs
        uniform = [list(maps.values()), *([name] for name in (*logits, *deltas))]
        trunk = quantise(self._trunk.graph, values[IMAGE], input=self._preparation, uniform=uniform)
        known = dict(trunk.graph.quantisation)
        proposing = parts.proposing_op(self.model, logits, deltas, known)
        values |= trunk.quantised
        values[PROPOSALS] = apply(proposing.golden, proposing.inputs, values)
        known[POOLED] = known[uniform[0][0]]
        pooling = replace(self._pooling, inputs=(PROPOSALS, *uniform[0]), zero=known[POOLED].zero)

        real, quantised = self._pool(pooling, trunk, values)
        checked = real[0][..., :CHECKED_BOXES].split(1, -1)
        self._head.reading.verify(checked, self._head.reading.cut(raw=False))
        uniform = [[name] for name in self._head.outputs]
        head = quantise(
            self._head.graph, real, input=Given(known[POOLED], quantised), uniform=uniform
        )
        known |= head.graph.quantisation
        logits, deltas = self._head.outputs
        detecting = parts.detecting_op(self.model, logits, deltas, known)
        graph = Graph(
            inputs=(IMAGE, IMAGE_SIZE),
            ops=(*trunk.graph.ops, proposing, pooling, *head.graph.ops, detecting),
            outputs=(DETECTIONS,),
            quantisation=known,
        )
        return graph, trunk.errors | head.errors

    def _verify_trunk(self, frames: Samples) -> None:
        """At each picture's own size, which is not the one that the graph was read at."""
        reading, graph, _ = self._trunk
        for frame in frames:
            x = self._preparation(frame)
            found = dict(zip(graph.outputs, graph.run(x), strict=True))
            reading.compare(
                tree_map(lambda name, found=found: found[name][None], self._trunk.outputs),
                reading.oracle(x[None]),
            )

    def _pool(
        self, op: RoiOp, trunk: Quantised, values: Mapping[str, Samples]
    ) -> tuple[Samples, Samples]:
        """The INT8 proposals, pooled from the float maps and from the INT8 ones, a box a column."""
        pooler, real, quantised = parts.StockPooler(op), [], []
        for n, slots in enumerate(values[PROPOSALS]):
            slots = slots[..., :: -(-slots.shape[-1] * len(values[PROPOSALS]) // MAX_BOXES)]
            boxes, _, _ = read_boxes(slots)
            if len(boxes):
                pooled = pooler([trunk.real[name][n][None] for name in op.inputs[1:]], [boxes])
                real.append(pooled.flatten(1).T[:, None])
                pooled = op.golden(slots, *(values[name][n] for name in op.inputs[1:]))
                quantised.append(pooled.flatten(1)[:, None, : len(boxes)])
        if not real:
            raise UserError("the detector proposes no box in any calibration picture")
        return real, quantised


def _part(reading: Reading) -> Part:
    cut = reading.cut(raw=False)
    if not (outputs := cut.plain_outputs()):
        raise UserError("the detector's parts must return maps that their layers compute")
    return Part(reading, cut.graph, tree_map(lambda index: outputs[index][0], reading.nesting))
