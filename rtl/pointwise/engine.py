"""The walkers and readers that feed the array, and the stage that writes its results."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring

from rtl.isa.convolution import POINTWISE
from rtl.isa.operands import KNOT_WORDS, WINDOW
from rtl.lib.addressing import LineWalker, TileWalker, WindowWalker
from rtl.lib.loops import LoopNest, all_of
from rtl.lib.pipeline import Pipeline, assign, fork, forward, handshake
from rtl.lib.ports import engine_ports
from rtl.lib.reader import TaggedReader
from rtl.lib.requantise import OutputStage
from rtl.pointwise.array import CHANNEL_WORDS, ROLE, SystolicArray
from rtl.pointwise.pairing import PLACE, PixelMixer

_TILE_LOOPS = ("block", "kernel_column", "kernel_row")


class PointwiseEngine(wiring.Component):
    """Runs ``POINTWISE`` commands, one pixel of one tile a cycle. Commands overlap."""

    def __init__(
        self,
        *,
        lanes: int = 16,
        pixels: int = 512,
        dsps: int = 136,
        curves: bool = True,
        winograd: bool = False,
    ) -> None:
        if lanes not in (8, 16):
            raise ValueError(f"the array has 8 or 16 lanes, not {lanes}")
        self._lanes, self._pixels, self._dsps, self._curves = lanes, pixels, dsps, curves
        self._winograd = winograd
        reads = ("read", "read_weights", "read_residual")
        super().__init__(engine_ports(POINTWISE, lanes=lanes, reads=reads))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes = self._lanes
        m.submodules.output = output = OutputStage(lanes=lanes, curve_units=lanes * self._curves)
        m.submodules.array = array = SystolicArray(
            lanes=lanes,
            pixels=self._pixels,
            dsps=self._dsps,
            bits=output.bits,
            winograd=self._winograd,
        )
        command = self.command.payload
        fork(
            m,
            self.command,
            (self._feed_pixels(m, command, array.pixels), 1),
            (self._feed_constants(m, command, array.constants, output.constants), 1),
            (self._feed_residual(m, command, output.residual), command.add_residual & command.last),
            (output.job, 1),
        )
        forward(m, array.results, output.values)
        forward(m, output.write, self.write)

        # A command that is not the last of its sum gives one result, to be discarded.
        sizes = {name: Mux(command.last, size, 1) for name, size in _tile_sizes(command).items()}
        m.d.comb += assign(output.job.payload, view=command.target, column_step=1, **sizes)
        m.d.comb += assign(
            output.job.payload.tag,
            clamp=command.clamp,
            curve=command.curve,
            add_residual=command.add_residual & command.last,
            residual_shift=command.residual_shift,
            discard=~command.last,
        )
        m.d.comb += self.done.eq(output.done)
        return m

    def _feed_pixels(self, m: Module, command: data.View, pixels: Any) -> Any:
        terms = ("pass",) * self._winograd + _TILE_LOOPS
        m.submodules.source = walker = WindowWalker(
            ("column", "row", *terms, "repeat"),
            data.StructLayout({"zero": 8, "first": 1, "last": 1, "bytewise": 1}),
        )
        tag = data.StructLayout({"role": ROLE, "place": PLACE})
        m.submodules.source_reader = reader = TaggedReader(tag, lanes=self._lanes)
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        handshake(m, walker.steps, reader.i)

        job, step, reply = walker.job.payload, walker.steps.payload, reader.o.payload
        new_block = all_of(step.first, "column", "row", *terms)
        m.d.comb += [
            *assign(job, view=command.source, window=command.window),
            *assign(job, blocks=command.source_blocks, repeats=command.target_blocks),
            *assign(job.tag, zero=command.zero, first=command.first, last=command.last),
            job.tag.bytewise.eq(command.bytewise),
            *assign(reader.i.payload, address=step.address, padding=step.padding),
            reader.i.payload.tag.place.zero.eq(step.tag.zero),
            *assign(
                reader.i.payload.tag.role,
                bytewise=step.tag.bytewise,
                new_tile=all_of(step.first, "column", "row"),
                new_block=new_block,
                new_command=all_of(step.first),
                channels=new_block & (step.tag.first | step.tag.last),
                first_tile=all_of(step.first, *terms) & step.tag.first,
                emit=Mux(step.tag.last, all_of(step.last, *terms), all_of(step.last)),
            ),
        ]
        if self._winograd:
            m.submodules.mixer = mixer = PixelMixer(self._lanes, ROLE)
            forward(m, mixer.o, pixels)
            pixels = mixer.i
            m.d.comb += [
                job.twice.eq(command.in_pairs),
                job.window.kernel_columns.eq(Mux(job.twice, 1, command.window.kernel_columns)),
                *assign(
                    reader.i.payload.tag.place,
                    outer=~step.last["pass"],
                    inner=~step.first["pass"],
                    starts_row=step.first.column,
                    ends_row=step.last.column,
                ),
                pixels.payload.place.eq(reply.tag.place),
            ]
        handshake(m, reader.o, pixels)
        word = Mux(reply.padding, reply.tag.place.zero.replicate(self._lanes), reply.word)
        m.d.comb += assign(pixels.payload, word=word, role=reply.tag.role)
        return walker.job

    def _feed_constants(self, m: Module, command: data.View, constants: Any, curve: Any) -> Any:
        m.submodules.weights = walker = _WeightWalker(self._lanes)
        tag = data.StructLayout({"channels": 1, "curve": 1, "in_pairs": 1, "ends_tile": 1})
        m.submodules.weight_reader = reader = TaggedReader(tag, lanes=self._lanes)
        wiring.connect(m, reader.read, wiring.flipped(self.read_weights))
        handshake(m, walker.steps, reader.i)

        step, reply = walker.steps.payload, reader.o.payload
        # A curve's words count as channel words, and either kind waits for room for both.
        for_array = reader.o.valid & ~reply.tag.curve & (curve.ready | ~reply.tag.channels)
        m.d.comb += [
            reader.o.ready.eq(constants.ready & (curve.ready | ~reply.tag.channels)),
            constants.valid.eq(for_array),
            curve.valid.eq(reader.o.valid & reply.tag.curve & constants.ready),
            curve.payload.eq(reply.word),
            *assign(
                walker.job.payload,
                address=command.weights,
                blocks=command.source_blocks,
                kernel_columns=command.window.kernel_columns,
                kernel_rows=command.window.kernel_rows,
                repeats=command.target_blocks,
            ),
            walker.job.payload.tag.channels.eq(command.first | command.last),
            walker.job.payload.tag.curve.eq(command.curve.used & self._curves),
            walker.job.payload.tag.in_pairs.eq(command.in_pairs),
            reader.i.payload.address.eq(step.address),
            *assign(
                reader.i.payload.tag,
                channels=step.channels,
                curve=step.curve,
                in_pairs=step.tag.in_pairs,
                ends_tile=step.last.word,
            ),
            *assign(constants.payload, word=reply.word, channels=reply.tag.channels),
            *assign(constants.payload, in_pairs=reply.tag.in_pairs, ends_tile=reply.tag.ends_tile),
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
            column_step=1,
            upsample=command.upsample,
            odd_row=command.odd_row,
            **_tile_sizes(command),
        )
        return walker.job


def _tile_sizes(command: data.View) -> dict[str, Value]:
    window = command.window
    return {"columns": window.columns, "rows": window.rows, "blocks": command.target_blocks}


class _WeightWalker(LineWalker):
    """Tiles of weights. The job's tag says what leads each target block's first."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._words = Signal(range(lanes + CHANNEL_WORDS + KNOT_WORDS + 2))
        kernel = WINDOW["kernel_rows"].width
        loops = {
            "word": 0,
            "block": POINTWISE["source_blocks"].width,
            "kernel_column": kernel,
            "kernel_row": kernel,
            "repeat": POINTWISE["target_blocks"].width,
        }
        tag = data.StructLayout({"channels": 1, "curve": 1, "in_pairs": 1})
        super().__init__(loops, tag=tag, channels=1, curve=1)

    def counts(self, job: data.View) -> Mapping[str, Value]:
        return {**super().counts(job), "word": self._words}

    def describe(
        self, m: Module, job: data.View, nest: LoopNest, pipe: Pipeline
    ) -> Mapping[str, Value]:
        opens_block = ~nest.running | Cat(nest.last[name] for name in _TILE_LOOPS).all()
        longer = self._lanes + CHANNEL_WORDS
        longest = Mux(nest.running, longer + 1, longer + 1 + KNOT_WORDS)
        opening = Mux(job.tag.curve, longest, longer)
        m.d.comb += self._words.eq(Mux(opens_block & job.tag.channels, opening, self._lanes))
        left = nest.remaining["word"]
        kinds = {"channels": left > self._lanes, "curve": job.tag.curve & (left > longer)}
        return {**super().describe(m, job, nest, pipe), **kinds}
