"""Pictures and video: reading them, and drawing on them."""

from fpga_rcnn.images.reading import as_rgb, read_image

__all__ = ["as_rgb", "read_image"]
