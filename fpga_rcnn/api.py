"""Compiling a model, and loading one that was saved."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import torch
from torch import nn

from compiler.errors import UserError
from compiler.frontend.network import Signature, quantise_network
from compiler.model_file import load_model
from fpga_rcnn.devices import find_target
from fpga_rcnn.network import Network, Result, as_floats
from rtl.config import DEFAULT_TARGET

__all__ = ["Network", "Result", "UserError", "compile", "load"]


def compile(
    model: nn.Module, calibration: Iterable[torch.Tensor], board: str = DEFAULT_TARGET
) -> Network:
    """Quantise ``model`` to INT8, choosing ranges from a batch of typical float inputs."""
    graph, signature, errors = quantise_network(
        model, as_floats(calibration, "calibration"), find_target(board)
    )
    return Network(graph, signature, board, errors)


def load(path: str | PathLike[str], board: str | None = None) -> Network:
    """Read a saved model, for the board that it was compiled for unless another is named."""
    graph, details = load_model(Path(path))
    return Network(
        graph, Signature(**details["interface"]), board or details["board"], details["errors"]
    )
