"""Pictures and video: reading them, and drawing on them."""

from fpga_rcnn.images.reading import read_image

__all__ = ["read_image"]
