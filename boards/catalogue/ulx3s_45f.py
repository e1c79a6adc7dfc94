"""The ULX3S with an LFE5U-45F."""

from amaranth_boards.ulx3s import ULX3S_45F_Platform

from boards.board import BoardDefinition
from boards.wiring import ULX3S_ESP32_ENABLE, ULX3S_ETHERNET
from rtl.config import TARGETS

BOARD = BoardDefinition(
    platform=ULX3S_45F_Platform,
    target=TARGETS["ulx3s-45f"],
    clock_mhz=100,
    seed=1,
    loader_name="ulx3s",
    held_low=ULX3S_ESP32_ENABLE,
    ethernet=ULX3S_ETHERNET,
)
