"""Runs convolution programs a command at a time, in any order that their WAITs allow.

It needs no simulator build, so the scheduler can be tested on cores of any size.
"""

import random
from collections import deque

import numpy as np

from compiler.job import Outcome
from rtl.isa.convolution import DEPTHWISE, POINTWISE
from rtl.isa.header import HEADER, Engine, Opcode, command_words
from rtl.isa.transfer import BEAT_BYTES, TRANSFER

LAYOUTS = {
    Engine.LOAD: TRANSFER,
    Engine.STORE: TRANSFER,
    Engine.POINTWISE: POINTWISE,
    Engine.DEPTHWISE: DEPTHWISE,
}


def decode(code):
    """Each instruction's header, and its command if it has one."""
    position = 0

    def take(layout):
        nonlocal position
        start, position = position, position + 4 * command_words(layout)
        return layout.from_bits(int.from_bytes(code[start:position], "little"))

    while (header := take(HEADER)).opcode != Opcode.END:
        yield header, take(LAYOUTS[header.engine]) if header.opcode == Opcode.RUN else None


def addresses(view, rows, blocks, columns):
    """Of words as [row][column][block]."""
    words = rows[:, None, None] * view.row_stride + columns[:, None] + blocks * view.block_stride
    words = (view.address + words) % (1 << 16)
    return np.where(words >= view.ring_end, words - view.ring_size, words)


class Interpreter:
    def __init__(self, seed=0):
        self.seed = seed

    def run(self, job):
        core, noise = job.target.core, np.random.default_rng(self.seed)
        self.core, self.lanes = core, core.lanes
        self.chip = noise.integers(256, size=(core.scratchpad_words, core.lanes), dtype=np.uint8)
        code = dict(job.resident)[job.entry]
        self.memory = noise.integers(256, size=job.resident[-1].address + len(code), dtype=np.uint8)
        for address, content in (*job.resident, *job.inputs):
            self.memory[address : address + len(content)] = np.frombuffer(content, np.uint8)
        queues = {engine: deque() for engine in LAYOUTS}
        done = dict.fromkeys(LAYOUTS, 0)
        for header, command in decode(code):
            assert command is not None or header.count <= sum(
                c is not None for _, c in queues[header.other]
            ), "a WAIT for a later command could fill its queue and deadlock"
            queues[header.engine].append((header, command))
        rng = random.Random(self.seed)
        while any(queues.values()):
            # One engine runs as far ahead as it may, which is what exposes a missing WAIT.
            engine = rng.choice(list(queues))
            while queues[engine]:
                header, command = queues[engine][0]
                if command is not None:
                    getattr(self, engine.name.lower())(command)
                    done[engine] += 1
                elif done[header.other] < header.count:
                    break
                queues[engine].popleft()
        return Outcome([self.memory[a : a + n].tobytes() for a, n in job.outputs], None)

    def runs(self, command):
        for run in range(command.runs):
            start = (command.memory_address + run * command.memory_stride) * BEAT_BYTES
            chip = self.chip[command.scratchpad_address + run * command.words :][: command.words]
            yield self.memory[start : start + command.words * self.lanes], chip.reshape(-1)

    def load(self, command):
        for memory, chip in self.runs(command):
            chip[:] = memory

    def store(self, command):
        for memory, chip in self.runs(command):
            memory[:] = chip

    def signed_words(self, address, *shape):
        words = self.chip[address : address + np.prod(shape)]
        return words.view(np.int8).astype(np.int64).reshape(*shape, self.lanes)

    def taps(self, command, blocks):
        """The source under each kernel position, as [row][column][block][lane]."""
        window, stride = command.window, 1 + command.window.stride_two
        for row, column in np.ndindex(window.kernel_rows, window.kernel_columns):
            rows = row + stride * np.arange(window.rows)
            columns = column + stride * np.arange(window.columns)
            real = np.outer(
                (window.top <= rows) & (rows < window.bottom),
                (window.left <= columns) & (columns < window.right),
            )
            values = np.full((*real.shape, blocks, self.lanes), command.zero, np.int64)
            words = addresses(command.source, rows, np.arange(blocks), columns)
            values[real] = self.chip[words[real]]
            yield values

    def write(self, command, values, first_block=0):
        rows, columns, blocks = map(np.arange, values.shape[:3])
        words = addresses(command.target, rows, first_block + blocks, columns)
        self.chip[words] = values.clip(command.clamp.low, command.clamp.high)

    def pointwise(self, command):
        window, lanes, address = command.window, self.lanes, command.weights
        assert window.rows * window.columns <= self.core.accumulator_pixels
        source = np.concatenate(list(self.taps(command, command.source_blocks)), 2)
        for block in range(command.target_blocks):
            if command.first:
                channels = self.chip[address : address + 8].reshape(-1).view(np.int32)
                self.sums, self.shift = channels[::2].astype(np.int64), channels[1::2].copy()
                address += 8
            tiles = self.signed_words(address, source.shape[2], lanes)
            address += source.shape[2] * lanes
            surplus = (tiles[..., ::2] * tiles[..., 1::2]).sum((0, 2))
            self.sums = self.sums + np.tensordot(source, tiles, ((2, 3), (0, 2))) + surplus
            if command.last:
                values = (self.sums.astype(np.int32) >> self.shift)[:, :, None]
                if command.add_residual:
                    rows = (np.arange(window.rows) + command.odd_row) >> command.upsample
                    columns = np.arange(window.columns) >> command.upsample
                    words = addresses(command.residual, rows, np.array([block]), columns)
                    values += self.chip[words].astype(np.int32) << command.residual_shift
                self.write(command, values, block)

    def depthwise(self, command):
        window, blocks = command.window, command.blocks
        positions = window.kernel_rows * window.kernel_columns
        weights = self.signed_words(command.weights, blocks, positions)
        channels = self.signed_words(command.channels, blocks, 4).astype(np.int8)
        channels = channels.transpose(0, 2, 1).copy().view(np.int32)[..., 0]
        taps = enumerate(self.taps(command, blocks))
        sums = sum((values - command.zero) * weights[:, tap] for tap, values in taps)
        if command.reduce:
            sums = sums.sum((0, 1), keepdims=True)
        self.write(command, (sums + (channels << 4 >> 4)) >> (channels >> 28 & 15))
