"""Run PyTorch detectors and classifiers on an INT8 FPGA accelerator."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compiler.errors import HardwareError, UserError
    from fpga_rcnn import ops
    from fpga_rcnn.api import compile, load
    from fpga_rcnn.detector import Detections, Detector
    from fpga_rcnn.network import Classification, Network, Result

__all__ = [
    "Classification",
    "Detections",
    "Detector",
    "HardwareError",
    "Network",
    "Result",
    "UserError",
    "compile",
    "load",
    "ops",
]


def __getattr__(name: str) -> Any:
    # Nothing is imported until it is used, since torch alone takes seconds.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "ops":
        return importlib.import_module("fpga_rcnn.ops")
    return getattr(importlib.import_module("fpga_rcnn.api"), name)
