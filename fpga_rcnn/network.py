"""A compiled network that takes one tensor."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch.utils._pytree import tree_leaves, tree_map

from compiler.errors import UserError
from compiler.graph import Graph, Quantisation, Shape, as_shape, one_sample
from compiler.model_file import save_model
from compiler.network import Signature
from compiler.ops.table import Table
from compiler.readers.reading import INPUT
from compiler.tail import Tail
from fpga_rcnn.driver.runner import DEFAULT_DEVICE, Run, Runner
from fpga_rcnn.images.picture_input import PictureInput

NOTABLE_LOSS = 0.15
MOST_CLIPPED = 0.5
"""Shares of an input that may be lost to its byte's range: in silence, and at all."""


class Result(NamedTuple):
    output: Any
    """What the float model returns: a float tensor, or a tuple or dict of them."""
    cycles: int | None
    """The core's count from start to done, summed over the batch; None on golden."""


class Classification(NamedTuple):
    """The best classes first."""

    labels: list[str]
    indices: torch.Tensor
    scores: torch.Tensor
    cycles: int | None
    """The core's count from start to done; None on golden."""


class Compiled(ABC):
    """What networks and detectors have in common."""

    kind: str

    def __init__(
        self, graph: Graph, interface: Mapping[str, Any], board: str, errors: Mapping[str, float]
    ) -> None:
        self.graph = graph
        self.board = board
        self.errors = dict(errors)
        """Each layer's error against float on the calibration inputs, over its own spread."""
        self.runner = Runner(graph, board)
        self._interface = interface

    @property
    @abstractmethod
    def input_shapes(self) -> dict[str, Shape]: ...

    def save(self, path: str | PathLike[str]) -> None:
        details = {
            "kind": self.kind,
            "interface": self._interface,
            "board": self.board,
            "errors": {name: round(error, 4) for name, error in self.errors.items()},
        }
        save_model(Path(path), self.graph, details)


class Network(Compiled):
    kind = "network"

    @cached_property
    def _signature(self) -> Signature:
        return Signature(
            **{k: v for k, v in self._interface.items() if k in Signature.__annotations__}
        )

    @property
    def input_shapes(self) -> dict[str, Shape]:
        sizes, is_last = self._signature.input_sizes, self._signature.channels_last
        return {INPUT: as_shape((sizes[-1], *sizes[:-1]) if is_last else sizes)}

    @property
    def tail(self) -> Tail | None:
        """What the host does to the core's results, if they are not yet the model's."""
        return Tail(**fields) if (fields := self._signature.tail) else None

    def run(self, x: torch.Tensor, device: str = DEFAULT_DEVICE) -> Result:
        """Run a batch, or one sample with no batch dimension, of the size that was calibrated."""
        x, sizes = as_floats(x, "the input"), self._signature.input_sizes
        if sizes not in (x.shape, x.shape[1:]) or not x.numel():
            raise UserError(
                f"the network was compiled for a batch of inputs of {sizes}, "
                f"and was given {tuple(x.shape)}"
            )
        samples = x.reshape(-1, *sizes)
        samples = samples.movedim(-1, 1) if self._signature.channels_last else samples
        quantised = quantise_input(
            samples.reshape(-1, *self.input_shapes[INPUT]), self.graph.quantisation[INPUT]
        )
        runs = list(self.runner.run_all(({INPUT: sample} for sample in quantised), device))
        outputs = [torch.stack(parts) for parts in zip(*map(self._outputs, runs), strict=True)]
        if x.shape == sizes:
            outputs = [output[0] for output in outputs]
        return Result(tree_map(outputs.__getitem__, self._signature.nesting), total_cycles(runs))

    @cached_property
    def is_classifier(self) -> bool:
        """Whether it gives one list of scores."""
        blank = {x: torch.zeros(sizes, dtype=torch.uint8) for x, sizes in self._map_shapes.items()}
        first, *others = self._outputs(Run(blank, None))
        return not others and first.squeeze().dim() <= 1

    @property
    def _map_shapes(self) -> dict[str, Shape]:
        shapes = self.graph.shapes(self.input_shapes)
        return {name: shapes[name] for name in self.graph.outputs}

    def prepare(self, image: Image.Image) -> torch.Tensor:
        """A picture as the input that ``run`` takes."""
        if not (fields := self._interface.get("pictures")):
            raise UserError(
                "this model does not hold how its pictures are prepared: compile it again with "
                "`fpga-rcnn compile`, or give `fpga_rcnn.compile` its mean and std"
            )
        x = PictureInput.from_fields(fields)(image)
        return x.movedim(0, -1) if self._signature.channels_last else x

    def classify(
        self, image: Image.Image, device: str = DEFAULT_DEVICE, top: int = 5
    ) -> Classification:
        """The ``top`` classes. The host takes the softmax, unless the model gives shares of one."""
        if top < 1:
            raise UserError(f"at least one class must be listed, not {top}")
        if not self.is_classifier:
            raise UserError("this model gives maps or several outputs, not a score for each class")
        output, cycles = self.run(self.prepare(image), device)
        scores = tree_leaves(output)[0].flatten()
        if not self._gives_shares:
            scores = scores.softmax(0) if len(scores) > 1 else scores.sigmoid()
        indices = scores.argsort(descending=True, stable=True)[:top]
        names = self._interface.get("classes") or range(len(scores))
        return Classification([str(names[n]) for n in indices], indices, scores[indices], cycles)

    @property
    def _gives_shares(self) -> bool:
        if self.tail and self.tail.arithmetic:
            return bool({"softmax", "sigmoid"} & {*self.tail.arithmetic})
        ends = self.graph.quantisation[self.graph.outputs[0]].dequantise(torch.tensor([0, 255]))
        return isinstance(self.graph.ops[-1], Table) and bool(ends.min() >= 0 and ends.max() < 1.3)

    def _outputs(self, run: Run) -> list[torch.Tensor]:
        outputs = [
            self.graph.quantisation[name].dequantise(run.outputs[name]).reshape(sizes)
            for name, sizes in self._signature.outputs
        ]
        return (
            [x.reshape(one_sample(x.shape)) for x in self.tail(outputs)] if self.tail else outputs
        )


def quantise_input(samples: torch.Tensor, meaning: Quantisation) -> torch.Tensor:
    """A batch's bytes. Inputs prepared unlike the calibration's do not pass in silence."""
    quantised = meaning.quantise(samples)
    low, high = map(meaning.dequantise, torch.tensor([0, 255]))
    # Each channel counts in its own steps, so that a small one matters as much as a large one.
    size, clipped, lost = (
        (x / meaning.scales).flatten(1).norm(dim=1)
        for x in (
            samples,
            samples - samples.clamp(low, high),
            samples - meaning.dequantise(quantised),
        )
    )
    if (lost > NOTABLE_LOSS * size).any():
        worst = samples[(lost / size).nan_to_num().argmax()]
        message = (
            f"an input runs from {worst.min():.3g} to {worst.max():.3g}, and the calibrated range "
            f"is {low.min():.3g} to {high.max():.3g}: prepare inputs and calibration alike"
        )
        if (clipped > MOST_CLIPPED * size).any():
            raise UserError(message)
        warnings.warn(message, stacklevel=3)
    return quantised


def total_cycles(runs: Sequence[Run]) -> int | None:
    cycles = [run.cycles for run in runs if run.cycles is not None]
    return sum(cycles) if cycles else None


def as_floats(values: Any, what: str) -> torch.Tensor:
    """A float32 tensor from a tensor or an array of any float type, on any device."""
    try:
        tensor = torch.as_tensor(values).detach()
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"{what} must be a tensor, not a {type(values).__name__}") from None
    if not tensor.is_floating_point():
        raise UserError(f"{what} must be floats, as the model takes them, not {tensor.dtype}")
    if not tensor.isfinite().all():
        raise UserError(f"{what} must be finite, and holds NaN or infinity")
    return tensor.to("cpu", torch.float32)
