"""Tests of a board's SDRAM. Each gives a description of what it found wrong, or None."""

import numpy as np

from compiler.job import Segment, Span
from fpga_rcnn.driver.connection import Connection
from rtl.clocks import SEARCHING, STEPS_A_CYCLE
from rtl.io.sdram.chip import BEAT_ADDRESS, BURST, DATA_BITS
from rtl.io.sdram.search import LEAST_WIDTH, PHASES
from rtl.isa.transfer import BEAT_BYTES

SAMPLE_BLOCKS = 4
SAMPLE_BYTES = 4096
"""One row of each bank."""


def describe_window(board: Connection) -> str:
    """What the board's search found at power-up, with a mark for each phase, earliest first."""
    report, clock_hz = board.report(), board.identity.clock_hz
    if not report.has_search:
        return "not searched for: this bitstream's phase is fixed"
    inside = range(report.window_first, report.window_first + report.window_width)
    marks = "".join(
        "." if phase not in inside else "X" if phase == report.phase else "="
        for phase in range(PHASES)
    )
    nanoseconds = max(len(inside) - 1, 0) * 1e9 / clock_hz / STEPS_A_CYCLE
    found = f"[{marks}] {len(inside)} of {PHASES} phases, {nanoseconds:.1f} ns"
    if clock_hz == SEARCHING.hz:
        return f"{found}, at {clock_hz / 1e6:g} MHz"
    return f"{found}, at {clock_hz / 1e6:g} MHz; it was too narrow at {SEARCHING.hz / 1e6:g} MHz"


def margin(board: Connection) -> str | None:
    report = board.report()
    if report.window_width < LEAST_WIDTH:
        return (
            f"the memory works at {report.window_width} phases, and needs {LEAST_WIDTH} to be safe"
        )
    return None


def data_lines(board: Connection) -> str | None:
    ones = np.repeat(np.eye(BURST, dtype="<u2")[None], DATA_BITS, axis=0)
    ones <<= np.arange(DATA_BITS, dtype="<u2")[:, None, None]
    pattern = np.concatenate([ones, ~ones]).ravel()
    board.write([Segment(0, pattern.tobytes())])
    found = np.frombuffer(board.read(Span(0, pattern.nbytes)), "<u2")
    wrong = int(np.bitwise_or.reduce(found ^ pattern))
    lines = [f"DQ{line}" for line in range(DATA_BITS) if wrong >> line & 1]
    return f"wrong bits on {', '.join(lines)}" if lines else None


def address_lines(board: Connection) -> str | None:
    # A column address counts words, so its low bits lie inside a beat.
    first = {"column": (BURST - 1).bit_length(), "bank": 0, "row": 0}
    lines = {
        f"{name} bit {first[name] + bit}": BEAT_BYTES << field.offset + bit
        for name, field in BEAT_ADDRESS
        for bit in range(field.width)
    }
    wrong = []
    for line, address in lines.items():
        board.write([Segment(0, bytes(BEAT_BYTES))])
        board.write([Segment(address, b"\xff" * BEAT_BYTES)])
        if board.read(Span(0, BEAT_BYTES)) == board.read(Span(address, BEAT_BYTES)):
            wrong.append(line)
    return f"no effect from {', '.join(wrong)}" if wrong else None


def random_data(board: Connection, *, everywhere: bool) -> str | None:
    size, rng = board.identity.memory_bytes, np.random.default_rng(0)
    if everywhere:
        blocks = [Segment(0, rng.bytes(size))]
    else:
        step = size // SAMPLE_BLOCKS
        starts = range(step - SAMPLE_BYTES, size, step)
        blocks = [Segment(start, rng.bytes(SAMPLE_BYTES)) for start in starts]
    board.write(blocks)
    for address, content in board.missing(blocks)[:1]:
        found = board.read(Span(address, len(content)))
        for offset, (wanted, got) in enumerate(zip(content, found, strict=True)):
            if wanted != got:
                return f"wrote {wanted:#04x} at {address + offset:#x} and read {got:#04x}"
        return f"two reads near {address:#x} disagree"
    return None
