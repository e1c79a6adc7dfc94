"""The driver against the emulated board, with a stand-in for the core."""

import dataclasses
import os
import pty
import random

import pytest
import serial

from compiler.errors import HardwareError, UserError
from compiler.job import Job, Segment, Span
from fpga_rcnn.driver import connection as driver
from fpga_rcnn.driver.board import Board
from fpga_rcnn.driver.link import Link, Request
from fpga_rcnn.driver.wires import SerialWire, encode
from rtl.config import TARGETS
from rtl.io.link.protocol import Command
from rtl.isa.header import Engine
from tests.sim.board import stand_in
from tests.sim.board.stand_in import TARGET, emulated

RNG = random.Random(0)
WEIGHTS = Segment(0x1FF_0008, RNG.randbytes(20_000) + b"\x7e\x7d" * 600)
INPUT = RNG.randbytes(stand_in.BYTES)
JOB = Job(
    target=TARGET,
    resident=(WEIGHTS,),
    inputs=(Segment(0x400, INPUT),),
    entry=0x400,
    outputs=(Span(0x400, len(INPUT)), Span(WEIGHTS.address + 19_000, 2200)),
)
ANSWER = [stand_in.result(INPUT), WEIGHTS.content[19_000:]]


@pytest.fixture
def port():
    with emulated() as port:
        yield port


@pytest.fixture
def line(monkeypatch):
    """Lets a test see, or change, the bytes that go each way."""

    class Line(serial.Serial):
        sent = 0
        to_board = from_board = staticmethod(bytes)

        def write(self, content):
            Line.sent += len(content)
            return super().write(Line.to_board(content))

        def read(self, size):
            return Line.from_board(super().read(size))

    monkeypatch.setattr(serial, "Serial", Line)
    return Line


def run(port, job=JOB, **changes):
    return Board(port, patience=60).run(dataclasses.replace(job, **changes))


def test_a_run_gives_outputs_counters_and_both_times(port, capsys):
    board = Board(port, patience=60)
    assert board.identity == (TARGET.name, TARGET.core.identity, 32 << 20, 125_000_000)
    outputs, counters = board.run(JOB)
    assert outputs == ANSWER
    assert 500 < counters.cycles < 2000
    assert [*counters.busy.values(), *counters.stalled.values()] == [*range(1, 2 * len(Engine) + 1)]
    assert "core: 0.0 ms at 125 MHz; link: " in capsys.readouterr().err


def test_weights_go_up_once(port, line):
    run(port)
    assert line.sent > len(WEIGHTS.content)
    line.sent = 0
    assert run(port).outputs == ANSWER
    assert line.sent < 3000


def test_weights_already_in_memory_are_found(line):
    with emulated(resident=JOB.resident) as port:
        assert run(port).outputs == ANSWER
    assert line.sent < 3000


def test_the_real_bit_time():
    with emulated(real_baud=True) as port:
        outputs = run(port, resident=(), outputs=JOB.outputs[:1]).outputs
    assert outputs == ANSWER[:1]


@pytest.mark.parametrize("direction", ["to_board", "from_board"])
def test_dropped_corrupted_and_repeated_bytes_change_nothing(port, line, direction, monkeypatch):
    monkeypatch.setattr(SerialWire, "quiet_seconds", 0.05)
    rng, faults = random.Random(1), []

    def damage(byte):
        if rng.random() > 1 / 1500:
            return bytes([byte])
        faults.append(byte)
        return [b"", bytes([byte, byte]), bytes([byte ^ 1 << rng.randrange(8)])][len(faults) % 3]

    setattr(line, direction, lambda content: b"".join(map(damage, content)))
    outputs = (*JOB.outputs, Span(WEIGHTS.address, 4000))
    assert run(port, outputs=outputs).outputs == [*ANSWER, WEIGHTS.content[:4000]]
    assert len(faults) >= 3


def test_repeated_frames_run_a_program_once(port, line):
    line.to_board = lambda content: content * 2 + encode(bytes(200)) + content
    assert run(port, resident=(), outputs=JOB.outputs[:1]).outputs == ANSWER[:1]


def test_an_upload_cut_off_in_mid_frame_is_finished_by_the_next_host(port, line):
    def die(content):
        if line.sent > 19_000:
            raise KeyboardInterrupt
        return content[:500] if line.sent > 17_900 else content

    line.to_board = die
    with pytest.raises(KeyboardInterrupt):
        run(port)
    line.to_board, line.sent = bytes, 0
    assert run(port).outputs == ANSWER
    assert line.sent < 10_000


def test_memory_is_served_while_a_program_runs_and_the_next_host_waits(port):
    with Board(port, patience=60).connect() as board:
        first = board.start(stand_in.DAWDLES_AT)
        board.write([WEIGHTS._replace(content=INPUT)])
        assert board.read(Span(WEIGHTS.address, len(INPUT))) == INPUT
        assert not board.has_stopped(first)
    assert run(port).outputs == ANSWER


def test_a_second_program_waits_on_the_board_and_a_third_is_refused(port):
    with Board(port, patience=60).connect() as board:
        runs = board.start(stand_in.DAWDLES_AT), board.start(JOB.entry)
        assert board.link.ask(Request(Command.START, run=77)).state.refused
        slow, quick = (board.finish(run).cycles for run in runs)
    assert quick < 2000 < 2**19 <= slow


@pytest.mark.parametrize("request_", [Request(0x55), Request(Command.READ, beats=129)])
def test_what_cannot_be_served_is_refused(port, request_):
    with Board(port, patience=60).watch() as board:
        reply = board.link.ask(request_)
    assert (reply.body, reply.state.refused) == (b"", 1)


def test_tags_wrap_round(port, monkeypatch):
    monkeypatch.setattr("secrets.randbelow", lambda _: 0)
    for leap in 2**31 - 9, 2**31 - 9, 2**24:
        monkeypatch.setattr("fpga_rcnn.driver.link.LEAP", leap)
        assert run(port, resident=(), outputs=JOB.outputs[:1]).outputs == ANSWER[:1]


def test_a_fault_is_named_and_needs_no_reset(port):
    with pytest.raises(HardwareError, match=r"(?i)deadlock"):
        run(port, resident=(), entry=stand_in.FAULTS_AT)
    assert run(port).outputs == ANSWER


def test_a_core_that_never_stops_is_an_error(port, monkeypatch):
    monkeypatch.setattr(driver, "MOST_CYCLES", 1000)
    with pytest.raises(HardwareError, match="is stuck after"):
        run(port, resident=(), entry=stand_in.DAWDLES_AT)


def test_a_core_that_freezes_is_an_error(port):
    job = dataclasses.replace(JOB, resident=(), entry=stand_in.HANGS_AT)
    Board(port, patience=60)
    with pytest.raises(HardwareError, match="is stuck after 77 cycles"):
        Board(port, patience=2).run(job)


def test_a_program_for_another_core_is_refused(port):
    with pytest.raises(UserError, match=f"use --board {TARGET.name}"):
        run(port, target=TARGETS["axi"])
    older = dataclasses.replace(TARGET, core=dataclasses.replace(TARGET.core, queue_words=8))
    with pytest.raises(UserError, match="from another version"):
        run(port, target=older)


def test_memory_that_loses_data_is_an_error(port):
    # The upper address wraps round onto the lower.
    clash = (Segment(0, bytes(8)), Segment(32 << 20, b"overlaps"))
    with pytest.raises(HardwareError, match="did not keep what was written near 0x0"):
        run(port, resident=clash)


@pytest.mark.parametrize("noise", [b"", b"\x7ejunk"])
def test_a_silent_or_babbling_port_is_an_error(line, noise):
    near, far = pty.openpty()
    line.from_board = lambda content: content + noise
    with pytest.raises(UserError, match="no answer from the board"):
        Board(os.ttyname(far), patience=0.3)
    os.close(near)
    os.close(far)


def test_requests_do_not_pile_up_in_front_of_a_slow_board(line, monkeypatch):
    monkeypatch.setattr(SerialWire, "quiet_seconds", 0.001)
    near, far = pty.openpty()
    frames = []
    line.to_board = lambda content: frames.append(content) or content
    with pytest.raises(UserError, match="no answer from the board"):
        Board(os.ttyname(far), patience=0.6)
    os.close(near)
    os.close(far)
    assert len(frames) <= 10


def test_an_unplugged_port_is_an_error():
    with emulated() as port:
        link = Link(port, patience=60)
        link.ask(Request(Command.IDENTIFY))
    with pytest.raises(UserError, match="unplugged"):
        link.ask(Request(Command.IDENTIFY))


def test_a_port_that_is_missing_taken_or_a_file_is_named(port, tmp_path):
    (tmp_path / "file").write_text("kept")
    with Board(port, patience=60).connect():
        for path in tmp_path / "missing", tmp_path / "file", port:
            with pytest.raises(UserError, match=f"cannot open serial port {path}"):
                Board(str(path))
    assert (tmp_path / "file").read_text() == "kept"
