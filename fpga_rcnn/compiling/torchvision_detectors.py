"""torchvision's detectors, whose boxes are made from settings that they hold."""

from dataclasses import asdict
from typing import Any

from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.ssd import SSD

from compiler.detectors import ssd
from compiler.detectors.one_stage import Options
from compiler.detectors.rcnn import Rcnn
from compiler.errors import UserError
from fpga_rcnn.compiling.calibration import pictures_of
from fpga_rcnn.compiling.options import allow_only
from fpga_rcnn.detector import Detector
from fpga_rcnn.driver.runner import find_target


def compile_rcnn(model: FasterRCNN, calibration: Any, board: str, options: Options) -> Detector:
    allow_only(options, ["classes"], "a Faster R-CNN, which holds its own settings")
    rcnn = Rcnn(model, find_target(board))
    names = [str(name) for name in options.classes or range(1, rcnn.class_count + 1)]
    if len(names) != rcnn.class_count:
        raise UserError(
            f"the model has {rcnn.class_count} classes besides the background, "
            f"but {len(names)} names were given"
        )
    graph, errors = rcnn.quantise(pictures_of(calibration, rcnn.framing.channels))
    return Detector(graph, {"classes": names, "framing": asdict(rcnn.framing)}, board, errors)


def compile_ssd(model: SSD, calibration: Any, board: str, options: Options) -> Detector:
    graph, interface, errors = ssd.compile_ssd(
        model, pictures_of(calibration), find_target(board), options
    )
    return Detector(graph, interface, board, errors)
