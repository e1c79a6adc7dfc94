"""The driver over UDP on the loopback address, to the emulated board with a stand-in core."""

import dataclasses
import random
import socket
import stat
from contextlib import contextmanager

import pytest

from compiler.errors import HardwareError, UserError
from compiler.job import Job, Segment, Span
from fpga_rcnn.cli import main
from fpga_rcnn.driver import tokens
from fpga_rcnn.driver.board import Board
from fpga_rcnn.driver.emulated import paired
from rtl.io.link.protocol import UDP_PORT
from sim.board.loopback import Loopback
from sim.board.phy import Phy
from tests.sim.board import stand_in

WEIGHTS = (Segment(0x10_0000, random.Random(0).randbytes(3000)),)


@pytest.fixture(autouse=True)
def configuration(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


@pytest.fixture
def device():
    loopback = Loopback(UDP_PORT)
    with stand_in.emulated(ethernet=loopback) as port, paired(port, loopback) as device:
        yield device


@pytest.fixture
def network(monkeypatch):
    """Lets a test turn each datagram, either way, into any list of them."""

    class Network(socket.socket):
        to_board = from_board = staticmethod(lambda content: [content])
        arrived = ()

        def send(self, content):
            for changed in Network.to_board(content):
                super().send(changed)

        def recv(self, size):
            while not self.arrived:
                self.arrived = Network.from_board(super().recv(size))
            return self.arrived.pop(0)

    monkeypatch.setattr(socket, "socket", Network)
    return Network


def frame(number, slots=3):
    content, slot = random.Random(number).randbytes(2560), 0x1000 * (number % slots)
    inputs, outputs = (Segment(slot, content),), (Span(slot, len(content)),)
    job = Job(target=stand_in.TARGET, resident=WEIGHTS, inputs=inputs, entry=slot, outputs=outputs)
    return job, [stand_in.result(content[: stand_in.BYTES]) + content[stand_in.BYTES :]]


def check_stream(device, count, **options):
    jobs, answers = zip(*(frame(n, **options) for n in range(count)), strict=True)
    outcomes = Board(device, patience=60).run_all(x for job in jobs for x in (job, None))
    assert [outcome.outputs for outcome in outcomes] == [*answers]


def test_one_run(device):
    job, answer = frame(1)
    assert Board(device, patience=60).run(job).outputs == answer


@pytest.mark.parametrize("slots", [1, 2, 3])
def test_a_stream_gives_each_frame_its_own_outputs(device, slots):
    check_stream(device, 5, slots=slots)


def test_run_numbers_wrap_round(device, monkeypatch):
    monkeypatch.setattr("fpga_rcnn.driver.connection.RUNS", 4)
    check_stream(device, 7)


def test_lost_repeated_late_and_damaged_datagrams_change_nothing(device, network):
    rng, faults = random.Random(0), set()

    def unreliable():
        seen, held = [], []

        def carry(content):
            seen.append(content)
            fault = rng.choice(["lost", "twice", "late", "echo", "damaged", "long", *[None] * 14])
            faults.add(fault)
            carried = {
                "lost": [],
                "twice": [content] * 2,
                "late": [],
                "echo": [content, rng.choice(seen), rng.choice(seen)],
                "damaged": [content[:-9] + bytes([content[-9] ^ 4]) + content[-8:]],
                "long": [content + bytes(3000)],
            }.get(fault, [content])
            carried, held[:] = carried + held, [content] * (fault == "late")
            return carried

        return carry

    network.to_board, network.from_board = unreliable(), unreliable()
    check_stream(device, 8)
    assert len(faults) == 7


def test_a_killed_hosts_datagrams_do_nothing_to_the_next(device, network):
    sent = []
    network.to_board = lambda content: sent.append(content) or [content]
    killed = Board(device, patience=60).run_all(frame(n)[0] for n in range(30, 40))
    next(killed)
    network.to_board = lambda content: [content, *(sent.pop() for _ in sent[:1])]
    check_stream(device, 4)
    with pytest.raises(UserError, match="another host has taken it"):
        list(killed)


def test_a_cable_that_comes_back_loses_nothing_and_one_that_does_not_is_named(device, network):
    count = iter(range(10**6))
    network.to_board = lambda content: [] if 20 <= next(count) < 24 else [content]
    check_stream(device, 3)
    network.to_board = lambda content: []
    with pytest.raises(UserError, match=f"no answer from the board on {device}.*cable"):
        Board(device, patience=0.3)


def test_a_fault_in_a_stream_is_not_hidden_by_the_next_run(device):
    jobs = [frame(0)[0], dataclasses.replace(frame(1)[0], entry=stand_in.FAULTS_AT), frame(2)[0]]
    outcomes = Board(device, patience=60).run_all(jobs)
    assert next(outcomes).outputs == frame(0)[1]
    with pytest.raises(HardwareError, match="DEADLOCK"):
        next(outcomes)


def test_a_wrong_damaged_or_missing_token_is_named(device):
    endpoint = tokens.parse_device(device)
    tokens.save(endpoint, bytes(16))
    with pytest.raises(UserError, match=r"no answer.*fpga-rcnn pair"):
        Board(device, patience=0.6)
    endpoint.token_file.write_text("nonsense")
    with pytest.raises(UserError, match="is damaged"):
        Board(device)
    endpoint.token_file.unlink()
    with pytest.raises(UserError, match="no board has been paired"):
        Board(device)


@pytest.mark.parametrize("device", ["udp://", "udp://board:7474", "udp://127.0.0.1:99999"])
def test_a_device_that_is_no_address_is_named(device):
    with pytest.raises(UserError, match="is not of the form udp://"):
        Board(device)


@contextmanager
def pairing(**parts):
    with stand_in.emulated(**parts) as port:
        yield lambda address: main(["pair", port, address])


def test_pair_prints_the_device_keeps_a_new_private_token_and_sets_the_phy(capsys):
    phy, kept = Phy(), set()
    with pairing(ethernet=phy) as pair:
        for _ in range(2):
            assert pair(" 192.0.2.9") == 0
            out, err = capsys.readouterr()
            endpoint = tokens.parse_device(out)
            kept.add(token := tokens.load(endpoint))
            assert out == f"udp://192.0.2.9:{UDP_PORT}\n"
            assert token.hex() not in err
    assert len(kept) == 2
    assert stat.S_IMODE(endpoint.token_file.stat().st_mode) == 0o600
    assert (phy.registers[4], phy.registers[0]) == (0x0101, 0x1200)


@pytest.mark.parametrize("address", ["192.168.1", "0.0.0.0", "224.0.0.1", "255.255.255.255", "::1"])
def test_pair_refuses_what_cannot_be_an_address(address, capsys):
    assert main(["pair", "unopened", address]) == 1
    assert "address" in capsys.readouterr().err
