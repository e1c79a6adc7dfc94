"""Turning a board's Ethernet on."""

import secrets
from ipaddress import IPv4Address

from compiler.errors import UserError
from fpga_rcnn.driver import tokens
from fpga_rcnn.driver.connection import Connection
from fpga_rcnn.driver.link import Request
from rtl.io.link.protocol import NETWORK, TOKEN_BYTES, Page


def pair(board: Connection, address: IPv4Address, known_as: tokens.Endpoint) -> None:
    """Give the board its address and a new token, which shuts out whoever had the old one."""
    if not board.report().has_ethernet:
        raise UserError(f"the bitstream for {board.identity.name} has no Ethernet")
    token = secrets.token_bytes(TOKEN_BYTES)
    request = Request.to_set(
        Page.NETWORK,
        NETWORK,
        address=int.from_bytes(address.packed, "little"),
        token=int.from_bytes(token, "little"),
        enabled=True,
    )
    board.link.claim()
    if board.link.ask(request).state.refused:
        raise UserError("a board can be paired only over its USB cable")
    tokens.save(known_as, token)
