"""The ULX3S with an LFE5U-85F."""

from amaranth_boards.ulx3s import ULX3S_85F_Platform

from boards.board import BoardDefinition
from boards.wiring import ULX3S_CAMERA, ULX3S_ESP32_ENABLE, ULX3S_ETHERNET
from rtl.config import TARGETS

BOARD = BoardDefinition(
    platform=ULX3S_85F_Platform,
    target=TARGETS["ulx3s-85f"],
    clock_mhz=125,
    seed=2,
    loader_name="ulx3s",
    held_low=ULX3S_ESP32_ENABLE,
    ethernet=ULX3S_ETHERNET,
    camera=ULX3S_CAMERA,
    flash=True,
    phase_search=True,
)
