"""Modules on a board's headers, as Amaranth resources. docs/wiring.md draws the ULX3S's."""

import copy

from amaranth.build import Attrs, Clock, Pins, PinsN, Resource, Subsignal

from rtl.io.ethernet.rmii import RMII_HZ

Connector = tuple[str, int] | None
_LEVELS, _PULLED_UP = Attrs(IO_TYPE="LVCMOS33"), Attrs(PULLMODE="UP")


def lan8720(
    *, clk: str, crs_dv: str, rxd: str, tx_en: str, txd: str, mdc: str, mdio: str, conn: Connector
) -> Resource:
    """Each argument names pins, lowest bit first. ``clk`` is the module's 50 MHz."""
    return Resource(
        "ethernet",
        0,
        Subsignal("clk", Pins(clk, dir="i", conn=conn), Clock(RMII_HZ)),
        # The PHY reads its mode from these three at reset; all high is "negotiate".
        Subsignal("crs_dv", Pins(crs_dv, dir="i", conn=conn), _PULLED_UP),
        Subsignal("rxd", Pins(rxd, dir="i", conn=conn, assert_width=2), _PULLED_UP),
        Subsignal("tx_en", Pins(tx_en, dir="o", conn=conn)),
        Subsignal("txd", Pins(txd, dir="o", conn=conn, assert_width=2)),
        Subsignal("mdc", Pins(mdc, dir="o", conn=conn)),
        Subsignal("mdio", Pins(mdio, conn=conn), _PULLED_UP),
        _LEVELS,
    )


def ov7670(*, data: str, siod: str, reset: str, conn: Connector, **pins: str) -> Resource:
    """``pins`` are ``pclk``, ``href``, ``vsync``, ``xclk``, ``sioc`` and ``power_down``."""
    return Resource(
        "camera",
        0,
        Subsignal("data", Pins(data, dir="i", conn=conn, assert_width=8)),
        *(Subsignal(n, Pins(pins[n], dir="i", conn=conn)) for n in ("pclk", "href", "vsync")),
        *(Subsignal(n, Pins(pins[n], dir="o", conn=conn)) for n in ("xclk", "sioc", "power_down")),
        Subsignal("reset", PinsN(reset, dir="o", conn=conn)),
        Subsignal("siod", Pins(siod, conn=conn), _PULLED_UP),
        _LEVELS,
    )


def held_low(balls: tuple[str, ...]) -> Resource:
    return Resource("held_low", 0, Pins(" ".join(balls), dir="o"), _LEVELS)


def swap_pairs(resource: Resource) -> Resource:
    """The same wiring, with each pin that is named ``N+`` on ``N-``, and the reverse."""
    swapped = copy.deepcopy(resource)
    for signal in swapped.ios:
        (pins,) = signal.ios
        pins.names = [name.translate(str.maketrans("+-", "-+")) for name in pins.names]
    return swapped


ULX3S_ETHERNET = lan8720(
    clk="12-",
    crs_dv="12+",
    rxd="11- 11+",
    tx_en="10-",
    txd="10+ 9-",
    mdc="13+",
    mdio="13-",
    conn=("gpio", 0),
)
ULX3S_CAMERA = ov7670(
    siod="14+",
    sioc="14-",
    href="15+",
    vsync="15-",
    pclk="16+",
    xclk="16-",
    power_down="17+",
    reset="17-",
    data="24+ 24- 23+ 23- 22+ 22- 21+ 21-",
    conn=("gpio", 0),
)
ULX3S_ESP32_ENABLE = "F1", "J5"
"""Up to version 3.0.8, and from 3.1. The ESP32 shares JTAG and Ethernet's pins, so it stays off."""
