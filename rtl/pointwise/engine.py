"""The walkers and readers that feed the array, and the stage that writes its results."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring

from rtl.isa.convolution import POINTWISE
from rtl.isa.operands import WINDOW
from rtl.lib.addressing import LineWalker, TileWalker, WindowWalker
from rtl.lib.loops import LoopNest, all_of
from rtl.lib.pipeline import Pipeline, assign, fork, forward, handshake
from rtl.lib.ports import engine_ports
from rtl.lib.reader import TaggedReader
from rtl.lib.requantise import OutputStage
from rtl.pointwise.array import CHANNEL_WORDS, ROLE, SystolicArray

_TILE_LOOPS = ("block", "kernel_column", "kernel_row")


class PointwiseEngine(wiring.Component):
    """Runs ``POINTWISE`` commands, one pixel of one tile a cycle. Commands overlap."""

    def __init__(self, *, lanes: int = 16, pixels: int = 512, dsps: int = 136) -> None:
        if lanes not in (8, 16):
            raise ValueError(f"the array has 8 or 16 lanes, not {lanes}")
        self._lanes, self._pixels, self._dsps = lanes, pixels, dsps
        reads = ("read", "read_weights", "read_residual")
        super().__init__(engine_ports(POINTWISE, lanes=lanes, reads=reads))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.array = array = SystolicArray(
            lanes=self._lanes, pixels=self._pixels, dsps=self._dsps
        )
        m.submodules.output = output = OutputStage(lanes=self._lanes)
        command = self.command.payload
        fork(
            m,
            self.command,
            (self._feed_pixels(m, command, array.pixels), 1),
            (self._feed_constants(m, command, array.constants), 1),
            (self._feed_residual(m, command, output.residual), command.add_residual & command.last),
            (output.job, 1),
        )
        forward(m, array.results, output.values)
        forward(m, output.write, self.write)

        # A command that is not the last of its sum gives one result, to be discarded.
        sizes = {name: Mux(command.last, size, 1) for name, size in _tile_sizes(command).items()}
        m.d.comb += assign(output.job.payload, view=command.target, **sizes)
        m.d.comb += assign(
            output.job.payload.tag,
            clamp=command.clamp,
            add_residual=command.add_residual & command.last,
            residual_shift=command.residual_shift,
            discard=~command.last,
        )
        m.d.comb += self.done.eq(output.done)
        return m

    def _feed_pixels(self, m: Module, command: data.View, pixels: Any) -> Any:
        m.submodules.source = walker = WindowWalker(
            ("column", "row", *_TILE_LOOPS, "repeat"),
            data.StructLayout({"zero": 8, "first": 1, "last": 1}),
        )
        tag = data.StructLayout({"role": ROLE, "zero": 8})
        m.submodules.source_reader = reader = TaggedReader(tag, lanes=self._lanes)
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        handshake(m, walker.steps, reader.i)
        handshake(m, reader.o, pixels)

        job, step, reply = walker.job.payload, walker.steps.payload, reader.o.payload
        padding = reply.tag.zero.replicate(self._lanes)
        m.d.comb += [
            *assign(job, view=command.source, window=command.window),
            *assign(job, blocks=command.source_blocks, repeats=command.target_blocks),
            job.skip_columns.eq(command.window.stride_two),
            *assign(job.tag, zero=command.zero, first=command.first, last=command.last),
            *assign(reader.i.payload, address=step.address, padding=step.padding),
            reader.i.payload.tag.zero.eq(step.tag.zero),
            *assign(
                reader.i.payload.tag.role,
                new_tile=all_of(step.first, "column", "row"),
                first_tile=all_of(step.first, *_TILE_LOOPS) & step.tag.first,
                emit=Mux(step.tag.last, all_of(step.last, *_TILE_LOOPS), all_of(step.last)),
            ),
            pixels.payload.word.eq(Mux(reply.padding, padding, reply.word)),
            pixels.payload.role.eq(reply.tag.role),
        ]
        return walker.job

    def _feed_constants(self, m: Module, command: data.View, constants: Any) -> Any:
        m.submodules.weights = walker = _WeightWalker(self._lanes)
        tag = data.StructLayout({"channels": 1, "ends_tile": 1})
        m.submodules.weight_reader = reader = TaggedReader(tag, lanes=self._lanes)
        wiring.connect(m, reader.read, wiring.flipped(self.read_weights))
        handshake(m, walker.steps, reader.i)
        handshake(m, reader.o, constants)

        step, reply = walker.steps.payload, reader.o.payload
        m.d.comb += [
            *assign(
                walker.job.payload,
                address=command.weights,
                blocks=command.source_blocks,
                kernel_columns=command.window.kernel_columns,
                kernel_rows=command.window.kernel_rows,
                repeats=command.target_blocks,
                tag=command.first,
            ),
            reader.i.payload.address.eq(step.address),
            *assign(reader.i.payload.tag, channels=step.channels, ends_tile=step.last.word),
            *assign(constants.payload, word=reply.word, **{n: reply.tag[n] for n, _ in tag}),
        ]
        return walker.job

    def _feed_residual(self, m: Module, command: data.View, residual: Any) -> Any:
        m.submodules.residual = walker = TileWalker()
        handshake(m, walker.steps, self.read_residual.address)
        forward(m, self.read_residual.data, residual)
        m.d.comb += self.read_residual.address.payload.eq(walker.steps.payload.address)
        m.d.comb += assign(
            walker.job.payload,
            view=command.residual,
            upsample=command.upsample,
            odd_row=command.odd_row,
            **_tile_sizes(command),
        )
        return walker.job


def _tile_sizes(command: data.View) -> dict[str, Value]:
    window = command.window
    return {"columns": window.columns, "rows": window.rows, "blocks": command.target_blocks}


class _WeightWalker(LineWalker):
    """Tiles of weights. If the job's tag is set, channel words lead each target block's first."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._words = Signal(range(lanes + CHANNEL_WORDS + 1))
        kernel = WINDOW["kernel_rows"].width
        loops = {
            "word": 0,
            "block": POINTWISE["source_blocks"].width,
            "kernel_column": kernel,
            "kernel_row": kernel,
            "repeat": POINTWISE["target_blocks"].width,
        }
        super().__init__(loops, tag=1, channels=1)

    def counts(self, job: data.View) -> Mapping[str, Value]:
        return {**super().counts(job), "word": self._words}

    def describe(
        self, m: Module, job: data.View, nest: LoopNest, pipe: Pipeline
    ) -> Mapping[str, Value]:
        opens_block = ~nest.running | Cat(nest.last[name] for name in _TILE_LOOPS).all()
        longer = self._lanes + CHANNEL_WORDS
        m.d.comb += self._words.eq(Mux(opens_block & job.tag, longer, self._lanes))
        channels = nest.remaining["word"] > self._lanes
        return {**super().describe(m, job, nest, pipe), "channels": channels}
