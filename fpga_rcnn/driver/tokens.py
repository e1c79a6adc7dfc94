"""Boards on a network: their names, and their tokens in the user's configuration folder."""

import os
import tempfile
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from platformdirs import user_config_path

from compiler.errors import UserError
from rtl.io.link.protocol import TOKEN_BYTES, UDP_PORT

SCHEME = "udp://"


class Endpoint(NamedTuple):
    address: IPv4Address
    port: int = UDP_PORT

    def __str__(self) -> str:
        return f"{SCHEME}{self.address}:{self.port}"

    @property
    def token_file(self) -> Path:
        return user_config_path("fpga-rcnn") / "tokens" / f"{self.address}-{self.port}"


def is_network(device: str) -> bool:
    return device.strip().lower().startswith(SCHEME)


def parse_device(device: str) -> Endpoint:
    try:
        parts = urlsplit(device.strip())
        return Endpoint(IPv4Address(parts.hostname), parts.port or UDP_PORT)
    except ValueError:
        example = Endpoint(IPv4Address("192.168.1.50"))
        raise UserError(f"{device!r} is not of the form {example}") from None


def save(endpoint: Endpoint, token: bytes) -> None:
    path = endpoint.token_file
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # This makes a file that only its owner can read, from the first moment.
    descriptor, name = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(descriptor, "w") as file:
        file.write(token.hex() + "\n")
    Path(name).replace(path)


def load(endpoint: Endpoint) -> bytes:
    remedy = f"plug in its USB cable and run `fpga-rcnn pair PORT {endpoint.address}`"
    try:
        token = bytes.fromhex(endpoint.token_file.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise UserError(f"no board has been paired as {endpoint}; {remedy}") from None
    except ValueError:
        token = b""
    if len(token) != TOKEN_BYTES:
        raise UserError(f"the token in {endpoint.token_file} is damaged; {remedy}")
    return token
