"""Reaching a device: golden, the simulated RTL, or a board."""

from fpga_rcnn.driver.board import Board

__all__ = ["Board"]
