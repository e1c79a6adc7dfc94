"""A detector between a board's camera and its display."""

from fpga_rcnn.live.show import LiveShow

__all__ = ["LiveShow"]
