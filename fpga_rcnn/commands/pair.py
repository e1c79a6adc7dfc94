"""``fpga-rcnn pair``: give a board an address and a token, which turns its Ethernet on."""

import argparse
import sys
from ipaddress import IPv4Address

from compiler.errors import UserError
from fpga_rcnn.driver.board import Board
from fpga_rcnn.driver.pairing import pair
from fpga_rcnn.driver.peripherals import Phy
from fpga_rcnn.driver.tokens import Endpoint, is_network


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("port", metavar="PORT", help="the board's serial port")
    parser.add_argument(
        "address", metavar="ADDRESS", help="an unused address on your network, like 192.168.1.50"
    )


def run(args: argparse.Namespace) -> int:
    address = _address(args.address)
    if is_network(args.port):
        raise UserError("a board can be paired only over its USB cable; give its serial port")
    with Board(args.port).watch() as board:
        pair(board, address, Endpoint(address))
        if phy := Phy.find(board.link):
            phy.negotiate()
        else:
            print("warning: no Ethernet module answers; see `fpga-rcnn selftest`", file=sys.stderr)
    print("paired until it is powered off; give this as --device:", file=sys.stderr)
    print(Endpoint(address))
    return 0


def _address(text: str) -> IPv4Address:
    try:
        address = IPv4Address(text.strip())
    except ValueError:
        raise UserError(f"{text!r} is not an IPv4 address, like 192.168.1.50") from None
    if address.is_multicast or address.is_reserved or address.is_loopback or not address.packed[0]:
        raise UserError(
            f"{address} cannot be a board's address; take an unused one on your network"
        )
    return address
