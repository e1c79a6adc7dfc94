"""What feeds the depthwise datapath: for each block, its weights, channels and pixels."""

from collections.abc import Callable, Mapping
from typing import Any

from amaranth.hdl import Array, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring

from rtl.depthwise.datapath import CHANNEL_WORDS, DepthwiseDatapath, Kind, role_layout
from rtl.isa.convolution import DEPTHWISE
from rtl.isa.operands import KNOT_WORDS, WINDOW
from rtl.lib.addressing import SIZE_BITS, LineWalker, WindowWalker
from rtl.lib.loops import LoopNest, all_of
from rtl.lib.pipeline import Pipeline, Skid, assign, fork, forward, handshake
from rtl.lib.ports import engine_ports, transfer
from rtl.lib.reader import TaggedReader
from rtl.lib.requantise import OutputStage

_KERNEL_LOOPS = ("kernel_column", "kernel_row")
_KERNEL_BITS = WINDOW["kernel_rows"].width


class DepthwiseEngine(wiring.Component):
    """Runs ``DEPTHWISE`` commands at one scratchpad word a cycle. Commands overlap."""

    def __init__(
        self, *, lanes: int = 16, dsps: int = 16, taps: int = 3, curve_units: int = 4
    ) -> None:
        self._lanes, self._dsps, self._taps, self._curve_units = lanes, dsps, taps, curve_units
        super().__init__(engine_ports(DEPTHWISE, lanes=lanes))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes, command = self._lanes, self.command.payload
        m.submodules.reader = reader = TaggedReader(role_layout(self._taps), lanes=lanes)
        m.submodules.requests = requests = Skid(reader.i.payload.shape())
        m.submodules.output = output = OutputStage(lanes=lanes, curve_units=self._curve_units)
        datapath = DepthwiseDatapath(
            lanes=lanes, taps=self._taps, dsps=self._dsps, bits=output.bits
        )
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
        window, taps = command.window, self._taps

        def by_width(value: Callable[[int], int]) -> Value:
            return Array(Const(value(n or 1)) for n in range(1 << _KERNEL_BITS))[
                window.kernel_columns
            ]

        kernel = dict.fromkeys(_KERNEL_LOOPS, _KERNEL_BITS)
        m.submodules.weights = weights = LineWalker({**kernel, "block": SIZE_BITS}, tag=taps)
        m.submodules.channels = channels = _ChannelWalker()
        m.submodules.pixels = pixels = WindowWalker(
            (*_KERNEL_LOOPS, "column", "row", "block"),
            data.StructLayout(
                {"zero": 8, "reduce": 1, "alternate": 1, "product": 1, "fill": taps - 1}
            ),
        )
        m.d.comb += assign(
            weights.job.payload,
            address=command.weights,
            kernel_columns=window.kernel_columns,
            kernel_rows=window.kernel_rows,
            blocks=command.blocks,
            # A narrow kernel takes the newest taps, which fill soonest.
            tag=by_width(lambda n: 1 << max(taps - n, 0)),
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
        extra = (by_width(lambda n, less=less: min(n, taps) - less) for less in (2, 1))  # type: ignore[misc]
        sweep = (window.columns << command.alternate) + Mux(command.alternate, *extra)
        groups = by_width(lambda n: -(-n // taps))
        m.d.comb += assign(job.window, columns=sweep, kernel_columns=groups)
        fill = by_width(lambda n: (1 << min(n, taps) - 1) - 1)
        m.d.comb += assign(job.tag, alternate=command.alternate, fill=fill)
        return weights, channels, pixels

    def _request_weights(self, m: Module, steps: Any, requests: Any) -> Value:
        """Number each weight word by its step and tap. Returns whether a block's are all sent."""
        handshake(m, steps, requests)
        last, step = steps.payload.last, Signal.like(requests.payload.tag.step)
        opens, further = Signal(init=1), Signal(self._taps, reset_less=True)
        taps = Mux(opens, steps.payload.tag, further)
        m.d.comb += requests.payload.address.eq(steps.payload.address)
        m.d.comb += assign(requests.payload.tag, kind=Kind.WEIGHT, step=step, taps=taps)
        with m.If(transfer(steps)):
            m.d.sync += [opens.eq(0), further.eq(taps | taps << 1)]
            with m.If(last.kernel_column | taps[-1]):
                m.d.sync += [opens.eq(1), step.eq(Mux(all_of(last, *_KERNEL_LOOPS), 0, step + 1))]
        return transfer(steps) & all_of(last, *_KERNEL_LOOPS)

    def _request_pixels(self, m: Module, steps: Any, requests: Any) -> Value:
        """Mark the words that complete a window. Returns whether a block's are all sent."""
        handshake(m, steps, requests)
        pixel = steps.payload
        step, later = Signal.like(requests.payload.tag.step), Signal.like(pixel.tag.fill)
        # A bit for each column before the next one that ends a window.
        wait = Mux(pixel.first.column, pixel.tag.fill, later)
        closes = all_of(pixel.last, *_KERNEL_LOOPS)
        ends_block = closes & all_of(pixel.last, "column", "row")
        with m.If(transfer(steps)):
            m.d.sync += step.eq(Mux(closes, 0, step + 1))
            with m.If(closes):
                m.d.sync += later.eq(Mux(wait[0], wait >> 1, pixel.tag.alternate))
        m.d.comb += assign(requests.payload, address=pixel.address, padding=pixel.padding)
        m.d.comb += assign(
            requests.payload.tag,
            kind=Mux(pixel.tag.product & pixel.first.kernel_row, Kind.WEIGHT, Kind.PIXEL),
            step=step | pixel.tag.product,
            taps=1 << self._taps - 1,
            zero=pixel.tag.zero,
            add=~wait[0],
            emit=Mux(pixel.tag.reduce, ends_block, closes & ~wait[0]),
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
