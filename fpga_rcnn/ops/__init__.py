"""Single operators, with their usual signatures, computed by the core's engines."""

from fpga_rcnn.ops.roi_pool import roi_pool

__all__ = ["roi_pool"]
