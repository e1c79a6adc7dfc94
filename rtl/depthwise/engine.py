"""What feeds the depthwise datapath: for each block, its weights, channels and pixels."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Array, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring

from rtl.depthwise.datapath import CHANNEL_WORDS, ROLE, DepthwiseDatapath, Kind
from rtl.isa.convolution import DEPTHWISE, DEPTHWISE_TAPS
from rtl.isa.operands import KNOT_WORDS, WINDOW
from rtl.lib.addressing import SIZE_BITS, LineWalker, WindowWalker
from rtl.lib.loops import LoopNest, all_of
from rtl.lib.pipeline import Pipeline, Skid, assign, fork, forward, handshake
from rtl.lib.ports import engine_ports, transfer
from rtl.lib.reader import TaggedReader
from rtl.lib.requantise import OutputStage

_KERNEL_LOOPS = ("kernel_column", "kernel_row")
_KERNEL_BITS = WINDOW["kernel_rows"].width
CURVE_UNITS = 4
"""A 3x3 kernel gives a word only every third cycle, so a few lanes' worth nearly keep up."""


class DepthwiseEngine(wiring.Component):
    """Runs ``DEPTHWISE`` commands at one scratchpad word a cycle. Commands overlap."""

    def __init__(self, *, lanes: int = 16, dsps: int = 16) -> None:
        self._lanes, self._dsps = lanes, dsps
        super().__init__(engine_ports(DEPTHWISE, lanes=lanes))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes, command = self._lanes, self.command.payload
        m.submodules.reader = reader = TaggedReader(ROLE, lanes=lanes)
        m.submodules.requests = requests = Skid(reader.i.payload.shape())
        m.submodules.output = output = OutputStage(lanes=lanes, curve_units=CURVE_UNITS)
        datapath = DepthwiseDatapath(lanes=lanes, dsps=self._dsps, bits=output.bits)
        m.submodules.datapath = datapath
        forward(m, requests.o, reader.i)
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        forward(m, reader.o, datapath.words)
        forward(m, datapath.results, output.values)
        forward(m, datapath.curve, output.constants)
        forward(m, output.write, self.write)

        weights, channels, pixels = self._walkers(m, command)
        fork(m, self.command, *((part.job, 1) for part in (weights, channels, pixels, output)))
        with m.FSM():
            with m.State("weights"):
                with m.If(self._request_weights(m, weights.steps, requests.i)):
                    m.next = "channels"
            with m.State("channels"):
                step = channels.steps.payload
                handshake(m, channels.steps, requests.i)
                m.d.comb += requests.i.payload.address.eq(step.address)
                m.d.comb += requests.i.payload.tag.kind.eq(
                    Mux(step.curve, Kind.CURVE, Kind.CHANNEL)
                )
                with m.If(transfer(channels.steps) & step.last.word):
                    m.next = "pixels"
            with m.State("pixels"):
                with m.If(self._request_pixels(m, pixels.steps, requests.i)):
                    m.next = "weights"

        m.d.comb += assign(
            output.job.payload,
            view=command.target,
            column_step=command.target_step,
            columns=Mux(command.reduce, 1, command.window.columns),
            rows=Mux(command.reduce, 1, command.window.rows),
            blocks=command.blocks,
        )
        m.d.comb += assign(output.job.payload.tag, clamp=command.clamp, curve=command.curve)
        m.d.comb += self.done.eq(output.done)
        return m

    def _walkers(
        self, m: Module, command: data.View
    ) -> tuple[LineWalker, LineWalker, WindowWalker]:
        window = command.window
        kernel = dict.fromkeys(_KERNEL_LOOPS, _KERNEL_BITS)
        m.submodules.weights = weights = LineWalker({**kernel, "block": SIZE_BITS})
        m.submodules.channels = channels = _ChannelWalker()
        m.submodules.pixels = pixels = WindowWalker(
            (*_KERNEL_LOOPS, "column", "row", "block"),
            data.StructLayout({"zero": 8, "reduce": 1, "alternate": 1, "product": 1}),
        )
        m.d.comb += assign(
            weights.job.payload,
            address=command.weights,
            kernel_columns=window.kernel_columns,
            kernel_rows=window.kernel_rows,
            blocks=command.blocks,
        )
        m.d.comb += assign(
            channels.job.payload,
            address=command.channels,
            blocks=command.blocks,
            tag=command.curve.used,
        )
        job = pixels.job.payload
        m.d.comb += assign(job, view=command.source, window=window, blocks=command.blocks)
        m.d.comb += assign(
            job.tag, zero=command.zero, reduce=command.reduce, product=command.product
        )
        # Every source column passes through the taps, whether or not it ends a window.
        groups = Array(Const(-(-n // DEPTHWISE_TAPS)) for n in range(1 << _KERNEL_BITS))
        sweep = Mux(command.alternate, 2 * window.columns + 1, window.columns + 2)
        m.d.comb += assign(job.window, columns=sweep, kernel_columns=groups[window.kernel_columns])
        m.d.comb += job.tag.alternate.eq(command.alternate)
        return weights, channels, pixels

    def _request_weights(self, m: Module, steps: Any, requests: Any) -> Value:
        """Number each weight word by its step and tap. Returns whether a block's are all sent."""
        handshake(m, steps, requests)
        last = steps.payload.last
        step, tap = (Signal(ROLE[name].shape, name=name) for name in ("step", "tap"))
        m.d.comb += requests.payload.address.eq(steps.payload.address)
        m.d.comb += assign(requests.payload.tag, kind=Kind.WEIGHT, step=step, tap=tap)
        with m.If(transfer(steps)):
            m.d.sync += tap.eq(tap + 1)
            with m.If(last.kernel_column | (tap == DEPTHWISE_TAPS - 1)):
                m.d.sync += [tap.eq(0), step.eq(Mux(all_of(last, *_KERNEL_LOOPS), 0, step + 1))]
        return transfer(steps) & all_of(last, *_KERNEL_LOOPS)

    def _request_pixels(self, m: Module, steps: Any, requests: Any) -> Value:
        """Mark the words that complete a window. Returns whether a block's are all sent."""
        handshake(m, steps, requests)
        pixel = steps.payload
        step = Signal(ROLE["step"].shape)
        wait = Signal(range(DEPTHWISE_TAPS), init=DEPTHWISE_TAPS - 1)
        closes = all_of(pixel.last, *_KERNEL_LOOPS)
        ends_block = closes & all_of(pixel.last, "column", "row")
        with m.If(transfer(steps)):
            m.d.sync += step.eq(Mux(closes, 0, step + 1))
            with m.If(closes & pixel.last.column):
                m.d.sync += wait.eq(wait.init)
            with m.Elif(closes):
                m.d.sync += wait.eq(Mux(wait == 0, pixel.tag.alternate, wait - 1))
        m.d.comb += assign(requests.payload, address=pixel.address, padding=pixel.padding)
        m.d.comb += assign(
            requests.payload.tag,
            kind=Mux(pixel.tag.product & pixel.first.kernel_row, Kind.WEIGHT, Kind.PIXEL),
            step=step | pixel.tag.product,
            tap=DEPTHWISE_TAPS - 1,
            zero=pixel.tag.zero,
            add=wait == 0,
            emit=Mux(pixel.tag.reduce, ends_block, closes & (wait == 0)),
        )
        return transfer(steps) & ends_block


class _ChannelWalker(LineWalker):
    """Each block's channel words. If the job's tag is set, a curve's words lead them."""

    def __init__(self) -> None:
        self._words = Signal(range(KNOT_WORDS + CHANNEL_WORDS + 2))
        super().__init__({"word": 0, "block": SIZE_BITS}, tag=1, curve=1)

    def counts(self, job: data.View) -> Mapping[str, Value]:
        return {**super().counts(job), "word": self._words}

    def describe(
        self, m: Module, job: data.View, nest: LoopNest, pipe: Pipeline
    ) -> Mapping[str, Value]:
        longer = Mux(nest.running, CHANNEL_WORDS + 1, CHANNEL_WORDS + 1 + KNOT_WORDS)
        m.d.comb += self._words.eq(Mux(job.tag, longer, CHANNEL_WORDS))
        curve = nest.remaining["word"] > CHANNEL_WORDS
        return {**super().describe(m, job, nest, pipe), "curve": curve}
