"""One run of the core, in the terms that a simulator and a board share."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from compiler.errors import HardwareError
from rtl.config import Target
from rtl.isa.header import Engine, Status


class Segment(NamedTuple):
    """Bytes in external memory. Addresses and lengths are multiples of a beat."""

    address: int
    content: bytes


class Span(NamedTuple):
    address: int
    length: int


@dataclass(frozen=True, kw_only=True)
class Job:
    target: Target
    resident: tuple[Segment, ...]
    """Weights and program: the core never writes them, so they can stay from run to run."""
    inputs: tuple[Segment, ...]
    entry: int
    """The program's byte address."""
    outputs: tuple[Span, ...]


@dataclass(frozen=True, kw_only=True)
class Counters:
    """The core's own counters, from the start command to done."""

    cycles: int
    busy: dict[Engine, int]
    stalled: dict[Engine, int]

    @classmethod
    def from_words(cls, words: list[int]) -> "Counters":
        """Decode the words of ``rtl.lib.ports.COUNTERS``."""
        return cls(
            cycles=words[0],
            busy={engine: words[1 + engine] for engine in Engine},
            stalled={engine: words[1 + len(Engine) + engine] for engine in Engine},
        )


class Outcome(NamedTuple):
    outputs: list[bytes]
    counters: Counters


def check_status(status: int) -> None:
    """Raise unless the core stopped at the end of its program."""
    if status != Status.OK:
        raise HardwareError(f"the core stopped with status {status}, {Status(status).name}")


class Machine(Protocol):
    def run(self, job: Job) -> Outcome:
        """Run to completion. A core that stops with a fault is a ``HardwareError``."""
