"""Single operators, with their usual signatures, computed by the core's engines."""

from fpga_rcnn.ops.anchors import grid_anchors, multibox_prior
from fpga_rcnn.ops.nms import nms
from fpga_rcnn.ops.roi_pool import roi_pool

__all__ = ["grid_anchors", "multibox_prior", "nms", "roi_pool"]
