"""Runs convolution programs a command at a time, in any order that their WAITs allow.

It needs no simulator build, so the scheduler can be tested on cores of any size.
"""

import random
from collections import deque

import numpy as np

from compiler.job import Outcome
from rtl.isa.convolution import DEPTHWISE, POINTWISE
from rtl.isa.header import HEADER, Engine, Opcode, brief_words, command_words
from rtl.isa.operands import KNOT_WORDS, SEGMENT_PAIR
from rtl.isa.table import TABLE, TABLE_CYCLES_PER_WORD, TABLE_ROW_BYTES, TABLE_WORDS
from rtl.isa.transfer import BEAT_BYTES, LOAD, TRANSFER

LAYOUTS = {
    Engine.LOAD: LOAD,
    Engine.STORE: TRANSFER,
    Engine.POINTWISE: POINTWISE,
    Engine.DEPTHWISE: DEPTHWISE,
    Engine.TABLE: TABLE,
}


def decode(code):
    """Each instruction's header, and its command if it has one."""
    position = 0

    def take(layout, brief=False):
        nonlocal position
        words = command_words(layout)
        start, position = position, position + 4 * (brief_words(words) if brief else words)
        return layout.from_bits(
            int.from_bytes(code[start:position].rjust(4 * words, b"\0"), "little")
        )

    while (header := take(HEADER)).opcode != Opcode.END:
        runs = header.opcode == Opcode.RUN
        yield header, take(LAYOUTS[header.engine], header.brief) if runs else None


def addresses(view, lines, blocks, columns):
    """Of words as [row][column][block]. ``lines`` are the words to each row."""
    words = lines[:, None, None] + columns[:, None] + blocks * view.block_stride
    words = (view.address + words) % (1 << 16)
    return np.where(words >= view.ring_end, words - view.ring_size, words)


class Interpreter:
    def __init__(self, seed=0):
        self.seed = seed

    def run(self, job):
        core, noise = job.target.core, np.random.default_rng(self.seed)
        self.core, self.lanes = core, core.lanes
        self.chip = noise.integers(256, size=(core.scratchpad_words, core.lanes), dtype=np.uint8)
        self.sums = noise.integers(
            1 << 31, size=(core.accumulator_pixels, core.lanes), dtype=np.int32
        )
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
        if command.picture.used:
            self.unpack(command, command.picture)
        for memory, chip in self.runs(command):
            chip[:] = memory

    def unpack(self, command, picture):
        unit, address = 1 + 2 * picture.triple, command.scratchpad_address
        for run in range(command.runs):
            row = np.resize(
                list(picture.border)[: 3 if picture.triple else 4], picture.units * unit
            )
            if not picture.blank:
                start = (command.memory_address + run * command.memory_stride) * BEAT_BYTES
                real = row[picture.first * unit : (picture.last + 1) * unit]
                real[:] = self.memory[start:][: len(real)]
            full = self.lanes // unit * unit
            for end in range(full, len(row) + 1, picture.pitch * unit):
                self.chip[address, -full:] = row[end - full : end]
                address += 1

    def store(self, command):
        for memory, chip in self.runs(command):
            memory[:] = chip

    def table(self, command):
        parts = self.chip[command.table :][:TABLE_WORDS].reshape(
            -1, self.lanes // TABLE_CYCLES_PER_WORD
        )
        source, target = (
            side.address + np.arange(command.rows)[:, None] * (side.step + command.words - 1)
            for side in (command.source, command.target)
        )
        words = np.arange(command.words)
        self.chip[target + words] = parts[:, :TABLE_ROW_BYTES].flatten()[self.chip[source + words]]

    def signed_words(self, address, *shape):
        words = self.chip[address : address + np.prod(shape)]
        return words.view(np.int8).astype(np.int64).reshape(*shape, self.lanes)

    def taps(self, command, blocks, stride, offset):
        """The source under each kernel position, as [row][column][block][lane]."""
        window, view = command.window, command.source
        outputs = np.arange(window.rows)
        for row, column in np.ndindex(window.kernel_rows, window.kernel_columns):
            rows = row * window.row_dilation + window.row_step * outputs
            columns = offset(column) + stride * np.arange(window.columns)
            real = np.outer(
                (window.top <= rows) & (rows < window.bottom),
                (window.left <= columns) & (columns < window.right),
            )
            values = np.full((*real.shape, blocks, self.lanes), command.zero, np.int64)
            lines = row * view.row_stride + outputs * window.row_jump
            values[real] = self.chip[addresses(view, lines, np.arange(blocks), columns)[real]]
            yield values

    def number(self, address):
        return int.from_bytes(self.chip[address].tobytes(), "little")

    def curve(self, curve, values, knots, shifts):
        """``knots`` and ``shifts`` are addresses."""
        if not curve.used:
            return values
        pairs = (SEGMENT_PAIR.from_bits(self.number(knots + n)) for n in range(KNOT_WORDS))
        knot, rise = np.array([(s.knot, s.rise) for pair in pairs for s in pair]).T
        segment, part = np.divmod(values.clip(-1024, 1023) + 1024, 64)
        values = (
            values.clip(0, 16383) * curve.rectify + knot[segment] + (rise[segment] * part + 32 >> 6)
        )
        shift = self.number(shifts) >> 3 * np.arange(self.lanes) & 7
        return ((2 * values >> shift) + 1 >> 1) + curve.offset

    def write(self, command, values, block, step=1):
        rows, columns = map(np.arange, values.shape[:2])
        words = addresses(command.target, rows * command.target.row_stride, block, columns * step)
        self.chip[words[..., 0]] = values.clip(command.clamp.low, command.clamp.high)

    def pointwise(self, command):
        window, lanes, curve = command.window, self.lanes, command.curve
        held = 1 if command.first and command.last else command.target_blocks
        pixels = window.rows * window.columns
        assert pixels * held <= self.core.accumulator_pixels
        step, dilation = window.column_step, window.column_dilation
        taps = self.taps(command, command.source_blocks, step, lambda column: column * dilation)
        source = np.concatenate(list(taps), 2)
        multiply = self.in_pairs if command.in_pairs else self.directly
        odd = np.arange(window.columns)[:, None] % 2 * command.in_pairs
        address = command.weights + KNOT_WORDS * curve.used
        for block in range(command.target_blocks):
            shifts, address = address, address + curve.used
            if command.first or command.last:
                channels = self.chip[address : address + 8].reshape(-1).view(np.int32)
                address += 8
            tiles = self.signed_words(address, source.shape[2], lanes)
            address += source.shape[2] * lanes
            place = (block * pixels + np.arange(pixels).reshape(source.shape[:2])) % len(self.sums)
            sums = self.sums[place]
            if command.bytewise:
                sums = sums << 8 | sums >> 24 & 255
            if command.first:
                sums = np.where(odd, channels[1::2] >> 4, channels[::2])
            self.sums[place] = sums + multiply(command, source, tiles)
            if command.last:
                values = self.sums[place] >> (channels[1::2] & 15)
                values = values & 255 if command.bytewise else values
                values = self.curve(curve, values, command.weights, shifts)
                if command.add_residual:
                    rows = (np.arange(window.rows) + command.odd_row) >> command.upsample
                    columns = np.arange(window.columns) >> command.upsample
                    view = command.residual
                    words = addresses(view, rows * view.row_stride, block, columns)[..., 0]
                    values += self.chip[words].astype(np.int32) << command.residual_shift
                self.write(command, values, block)

    def directly(self, command, source, tiles):
        surplus = (tiles[..., ::2] * tiles[..., 1::2]).sum((0, 2))
        return np.tensordot(source, tiles, ((2, 3), (0, 2))) + surplus

    def in_pairs(self, command, source, tiles):
        assert self.core.winograd and command.window.kernel_columns == 3
        rows, columns = source.shape[:2]
        source = source.reshape(rows, columns, -1, 3, command.source_blocks, self.lanes)[:, :, :, 0]
        source = source.reshape(rows, columns, -1, self.lanes)
        row = np.pad(source, ((0, 0), (1, 1), (0, 0), (0, 0)), constant_values=command.zero)
        d0, d1, d2, d3 = (row[:, n : n + columns : 2] for n in range(4))
        g0, g2, g1 = (tiles[n::3] for n in range(3))

        def products(operands, weights):
            surplus = (weights[..., ::2] * weights[..., 1::2]).sum(2)
            return np.einsum("rctl,tol->rcto", operands, weights, optimize=True) + surplus

        q, r = products(d2 - d1 + 255, g0 + g2 - g1), products(d1 + d2, g0 + g2 + g1)
        even = products(d0 - d2 + 255, g0) + (r + q >> 1)
        odd = products(d3 - d1 + 255, g2) + (r - q - 1 >> 1)
        return np.stack([even, odd], 2).sum(3).reshape(rows, columns, -1)

    def depthwise(self, command):
        window, blocks, curve = command.window, command.blocks, command.curve
        step, width = window.column_step, self.core.depthwise_taps

        def offset(column):
            return column // width * window.column_dilation + column % width * step

        taps = list(self.taps(command, blocks, step << command.alternate, offset))
        weights = self.signed_words(command.weights, blocks, len(taps))
        sums = sum((values - command.zero) * weights[:, tap] for tap, values in enumerate(taps))
        if command.product:
            sums += (taps[1] - command.zero) * taps[0].astype(np.int8)
        if command.reduce:
            sums = sums.sum((0, 1), keepdims=True)
        for block in range(blocks):
            shifts = command.channels + KNOT_WORDS * curve.used + block * (4 + curve.used)
            channels = self.chip[shifts + curve.used :][:4].T.copy().view(np.int32)[:, 0]
            values = (sums[:, :, block] + (channels << 4 >> 4)) >> (channels >> 28 & 15)
            values = self.curve(curve, values, command.channels, shifts)
            self.write(command, values, block, command.target_step)
