"""A compiled network that takes one tensor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map

from compiler.errors import UserError
from compiler.graph import Graph, Shape
from compiler.model_file import save_model
from compiler.network import INPUT, Signature
from compiler.readers.values import as_shape
from fpga_rcnn.driver.runner import DEFAULT_DEVICE, Run, Runner


class Result(NamedTuple):
    output: Any
    """What the float model returns: a float tensor, or a tuple or dict of them."""
    cycles: int | None
    """The core's count from start to done, summed over the batch; None on golden."""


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

    @property
    def _signature(self) -> Signature:
        return Signature(**self._interface)

    @property
    def input_shapes(self) -> dict[str, Shape]:
        return {INPUT: as_shape(self._signature.input_sizes)}

    def run(self, x: torch.Tensor, device: str = DEFAULT_DEVICE) -> Result:
        """Run a batch, or one sample with no batch dimension, of the size that was calibrated."""
        x, sizes = as_floats(x, "the input"), self._signature.input_sizes
        if sizes not in (x.shape, x.shape[1:]) or not x.numel():
            raise UserError(
                f"the network was compiled for a batch of inputs of {sizes}, "
                f"and was given {tuple(x.shape)}"
            )
        samples = self.graph.quantisation[INPUT].quantise(x).reshape(-1, *as_shape(sizes))
        runs = [self.runner.run({INPUT: sample}, device) for sample in samples]
        return self._result(runs, x.shape[: -len(sizes)])

    def _result(self, runs: Sequence[Run], batch: tuple[int, ...]) -> Result:
        def output(index: int) -> torch.Tensor:
            name, sizes = self._signature.outputs[index]
            stacked = torch.stack([run.outputs[name] for run in runs])
            return self.graph.quantisation[name].dequantise(stacked).reshape((*batch, *sizes))

        return Result(tree_map(output, self._signature.nesting), total_cycles(runs))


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
