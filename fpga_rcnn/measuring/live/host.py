"""The host's own time for a frame, which its waiting for the emulator would swamp."""

import socket
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address

from PIL import Image

from boards.board import BoardDefinition
from compiler.job import Segment
from compiler.program import Program
from fpga_rcnn.detector import Detector
from fpga_rcnn.driver import tokens
from fpga_rcnn.driver.link import pack, unpack
from fpga_rcnn.driver.runner import Inputs, Runner
from fpga_rcnn.driver.wires import LONGEST_FRAME, seal, unseal
from rtl.io.link import protocol
from rtl.io.link.commands import identity
from rtl.io.link.protocol import HEADER, STATE, TOKEN_BYTES, Command, size_bytes
from rtl.isa.transfer import BEAT_BYTES
from sim.board.loopback import LOOPBACK

FRAMES = 100


def _answer(server: socket.socket, board: BoardDefinition, memory: bytearray) -> None:
    """Like a board whose runs take no time and change nothing, until an empty datagram."""
    who = identity(board.target) | {"clock_hz": round(board.clock_hz)}
    fixed = {
        Command.IDENTIFY: pack(protocol.IDENTITY, who),
        Command.RECORD: bytes(size_bytes(protocol.RECORD)),
    }
    run = 0
    while (received := server.recvfrom(LONGEST_FRAME))[0]:
        echo = unseal(received[0][TOKEN_BYTES:])[: size_bytes(HEADER)]
        header = unpack(HEADER, echo)
        start = header.address * BEAT_BYTES
        body = fixed.get(header.command, b"")
        if header.command in (Command.READ, Command.CHECKSUM):
            body = bytes(memory[start : start + header.beats * BEAT_BYTES])
        if header.command == Command.CHECKSUM:
            body = zlib.crc32(body).to_bytes(protocol.CRC_BYTES, "little")
        run = header.run if header.command == Command.START else run
        state = pack(STATE, {"run": run, "finished": run, "latest": header.tag})
        server.sendto(seal(echo + body + state), received[1])


def _memory_after(runner: Runner, program: Program, inputs: Inputs) -> bytearray:
    """With the program, and the outputs for these inputs in every slot."""
    memory, segments = bytearray(program.memory_bytes), [*program.resident]
    outputs = runner.run(inputs, "golden").outputs
    for slot in program.slots:
        for span, (name, value) in zip(slot.outputs, outputs.items(), strict=True):
            segments.append(Segment(span.address, program.network.layouts[name].pack(value)))
    for address, content in segments:
        memory[address : address + len(content)] = content
    return memory


def host_seconds(detector: Detector, board: BoardDefinition, photo: Image.Image) -> float:
    """Processor time from a decoded picture to its boxes, through a real socket, without golden."""
    runner, pixels = detector.runner, detector.pixels(photo)
    program = runner.streaming_program(detector.input_shapes)
    memory = _memory_after(runner, program, detector.inputs(pixels))
    frames = (detector.inputs(detector.pixels(photo)) for _ in range(FRAMES))
    with socket.socket(type=socket.SOCK_DGRAM) as server, ThreadPoolExecutor(1) as pool:
        server.bind((LOOPBACK, 0))
        endpoint = tokens.Endpoint(IPv4Address(LOOPBACK), server.getsockname()[1])
        tokens.save(endpoint, bytes(TOKEN_BYTES))
        answering = time.pthread_getcpuclockid(pool.submit(threading.get_ident).result())
        pool.submit(_answer, server, board, memory)

        def used() -> float:
            return time.process_time() - time.clock_gettime(answering)

        try:
            began = used()
            with runner.stream(frames, str(endpoint)) as stream:
                for run in stream:
                    detector.detections(run, pixels.shape[1:])
            return (used() - began - stream.checking_seconds) / FRAMES
        finally:
            server.sendto(b"", server.getsockname())
            endpoint.token_file.unlink()
