"""The camera, the PHY and the monitor, each on a two-wire bus that the host drives step by step."""

from collections.abc import Iterable
from typing import NamedTuple

from fpga_rcnn.driver.link import Link, Request, pack
from rtl.io.link.protocol import BUS_STEP, BUS_STEP_SECONDS, Bus, Command

CAMERA_ADDRESS, MONITOR_ADDRESS = 0x21, 0x50
CAMERA_ID = {0x0A: 0x76}
CAMERA_RESET = 0x12, 0x80
CAMERA_SETTINGS = {
    0x12: 0x04,  # COM7: VGA, RGB
    0x40: 0xD0,  # COM15: RGB565, over the full range
    0x8C: 0x00,  # not RGB444
    0x11: 0x80,  # CLKRC and DBLV: the pixel clock is the input clock
    0x6B: 0x0A,
    0x3A: 0x04,  # TSLB: the window is set by hand, as 640x480 from column 158 and row 10
    **dict(zip((0x17, 0x18, 0x32, 0x19, 0x1A, 0x03), bytes.fromhex("1301b6027a0a"), strict=True)),
    **dict(enumerate(bytes.fromhex("b3b3003da7e4"), 0x4F)),  # the colour matrix, and its signs
    0x58: 0x9E,
    0x3D: 0xC0,  # COM13: gamma, and automatic saturation
    0x14: 0x38,  # COM9: a gain of up to 16
    0x13: 0xE7,  # COM8: automatic gain, white balance and exposure
    0xB0: 0x84,  # undocumented, but without it the colours are wrong
}
"""Registers of an OV7670."""

PHY_ADDRESSES = 1, 0
"""A LAN8720 has one address pin."""
PHY_CONTROL, PHY_STATUS, PHY_ID, PHY_OFFER = 0, 1, 2, 4
NEGOTIATE_AGAIN, LINK_UP, ONLY_100_FULL_DUPLEX = 0x1200, 0x0004, 0x0101
PAUSE_STEPS = 1000
PAUSE_SECONDS = PAUSE_STEPS * BUS_STEP_SECONDS

Bit = int | None
"""None leaves the line to the other end."""


class Transfer:
    """Steps on one bus, and which of them read a bit."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._steps, self._read = bus, bytearray(), list[int]()

    @property
    def request(self) -> Request:
        return Request(Command.PINS, content=bytes(self._steps))

    def lines(self, *levels: tuple[int, Bit]) -> "Transfer":
        """A step for each pair of clock and data."""
        for clock, bit in levels:
            # Only the monitor's bus is sure to have a pull-up, and it must not be driven high.
            drive = bit == 0 or (bit == 1 and self._bus != Bus.MONITOR)
            step = {"clock": clock, "data": bit or 0, "drive": drive, "bus": self._bus}
            self._steps += pack(BUS_STEP, step)
        return self

    def bits(self, bits: Iterable[Bit]) -> "Transfer":
        """A bit is read just before the clock rises, which suits both I2C and MDIO."""
        for bit in bits:
            self._read += [len(self._steps)] * (bit is None)
            self.lines((0, bit), (1, bit), (0, bit))
        return self

    def number(self, value: int, count: int) -> "Transfer":
        return self.bits(value >> place & 1 for place in reversed(range(count)))

    def i2c(self, *sent: int, reading: bool = False) -> "Transfer":
        """A start, each byte with its acknowledgement, perhaps a byte read, and a stop."""
        self.lines((1, 1), (1, 0), (0, 0))
        for byte in sent:
            self.number(byte, 8).bits([None])
        if reading:
            self.bits([*[None] * 8, 1])
        return self.lines((0, 0), (1, 0), (1, 1), (1, None))

    def mdio(self, address: int, register: int, value: int | None = None) -> "Transfer":
        self.number(-1, 32).number(0b0110 if value is None else 0b0101, 4)
        self.number(address << 5 | register, 10)
        if value is None:
            return self.bits([None] * 18)
        return self.number(0b10 << 16 | value, 18).lines((0, None))

    def run(self, link: Link) -> int:
        """The bits that were read, the last one lowest."""
        levels = link.ask(self.request).body
        return sum(levels[step] << place for place, step in enumerate(reversed(self._read)))


def pause() -> Request:
    """``PAUSE_SECONDS`` by the board's own clock."""
    return Transfer(Bus.CAMERA).lines(*[(1, None)] * PAUSE_STEPS).request


def camera_requests() -> list[Request]:
    """To be obeyed in this order. The camera needs a millisecond after its reset."""
    reset, *settings = (
        Transfer(Bus.CAMERA).i2c(2 * CAMERA_ADDRESS, *setting).request
        for setting in (CAMERA_RESET, *CAMERA_SETTINGS.items())
    )
    return [reset, pause(), *settings]


def _i2c_read(link: Link, bus: Bus, address: int, register: int) -> int:
    transfer = Transfer(bus).i2c(2 * address, register).i2c(2 * address + 1, reading=True)
    return transfer.run(link) & 0xFF


def has_camera(link: Link) -> bool:
    return all(_i2c_read(link, Bus.CAMERA, CAMERA_ADDRESS, r) == v for r, v in CAMERA_ID.items())


def has_monitor(link: Link) -> bool:
    """Every monitor's description of itself begins with 00 FF."""
    return [_i2c_read(link, Bus.MONITOR, MONITOR_ADDRESS, n) for n in range(2)] == [0x00, 0xFF]


class Phy(NamedTuple):
    link: Link
    address: int

    @classmethod
    def find(cls, link: Link) -> "Phy | None":
        phys = (cls(link, address) for address in PHY_ADDRESSES)
        return next((phy for phy in phys if phy.read(PHY_ID) not in (0, 0xFFFF)), None)

    def read(self, register: int) -> int:
        return Transfer(Bus.PHY).mdio(self.address, register).run(self.link) & 0xFFFF

    @property
    def has_cable(self) -> bool:
        # The first read only clears the memory of any earlier loss.
        return bool([self.read(PHY_STATUS) for _ in range(2)][-1] & LINK_UP)

    def negotiate(self) -> None:
        """Offer only what the FPGA speaks, whatever mode the PHY's pins gave it at power-up."""
        transfer = Transfer(Bus.PHY).mdio(self.address, PHY_OFFER, ONLY_100_FULL_DUPLEX)
        transfer.mdio(self.address, PHY_CONTROL, NEGOTIATE_AGAIN).run(self.link)
