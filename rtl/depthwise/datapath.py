"""The depthwise multiply-adds.

The engine sweeps each output row from left to right, reading one column of the kernel's rows at a
time. Each of those reads is a *step*. A step remembers its last few words, so one new word feeds
several multipliers, its *taps*, in every lane, with no line buffer and so no limit on width.
"""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.convolution import DEPTHWISE_CHANNEL, DEPTHWISE_STEPS
from rtl.lib.multiplier import MULTIPLIER_LATENCY, Multiplier
from rtl.lib.pipeline import Queue, count, delay, forward
from rtl.lib.ports import transfer, word_layout
from rtl.lib.ram import Ram
from rtl.lib.scaling import SCALE_LATENCY, scale, scaled_layout

CHANNEL_WORDS = DEPTHWISE_CHANNEL.size // 8
RESULT_SLOTS = 16
INFERRED_TAPS = 3
"""Other vendors' tools may give this many taps DSP blocks. A Zynq-7020 has none for more."""


class Kind(enum.Enum, shape=2):  # type: ignore[call-arg]
    PIXEL = 0
    WEIGHT = 1
    CHANNEL = 2
    CURVE = 3
    """Passed on to the output stage."""


def role_layout(taps: int) -> data.StructLayout:
    """What a word is. A pixel may ``add`` to the sum, and ``emit`` it to start again from the bias.

    A weight has a bit in ``taps`` for each that its step has used so far. The highest is its own.
    """
    flags = {"taps": taps, "zero": 8, "add": 1, "emit": 1}
    return data.StructLayout({"kind": Kind, "step": range(DEPTHWISE_STEPS), **flags})


class DepthwiseDatapath(wiring.Component):
    """``lanes * taps`` multiply-adds a cycle."""

    def __init__(self, *, lanes: int, taps: int, dsps: int, bits: int) -> None:
        self._lanes, self._taps, self._dsps, self._bits = lanes, taps, dsps, bits
        role = role_layout(taps)
        word = data.StructLayout({"word": word_layout(lanes), "padding": 1, "tag": role})
        super().__init__(
            {
                "words": In(stream.Signature(word)),
                "results": Out(stream.Signature(data.ArrayLayout(scaled_layout(bits), lanes))),
                "curve": Out(stream.Signature(word_layout(lanes))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.results = results = Queue(self.results.payload.shape(), RESULT_SLOTS)
        forward(m, results.o, self.results)

        entering, offered = transfer(self.words), self.words.payload.tag
        word, role = delay(m, self.words.payload.word.as_value()), delay(m, offered)
        is_pixel, is_weight, is_channel = (
            delay(m, entering & (offered.kind == kind), reset=True)
            for kind in (Kind.PIXEL, Kind.WEIGHT, Kind.CHANNEL)
        )
        # Planes arrive lowest byte first, and shift down into place.
        channels = [Signal(DEPTHWISE_CHANNEL, reset_less=True) for _ in range(self._lanes)]
        with m.If(is_channel):
            for n, channel in enumerate(channels):
                m.d.sync += channel.eq(Cat(channel.as_value()[8:], word.word_select(n, 8)))

        pixels = self._window(m, role.step, is_pixel)
        weights = self._weights(m, word, role, is_weight)
        latency = 1 + MULTIPLIER_LATENCY + self._taps - 1
        emitting = is_pixel & role.emit
        # The choice of the bias comes after the adder, so it has a whole cycle to reach every lane.
        ends, adds = (
            delay(m, is_channel | delay(m, flag, latency - 1, reset=True), reset=True)
            for flag in (emitting, is_pixel & role.add)
        )
        for n, channel in enumerate(channels):
            total = Signal(channel.bias.shape(), reset_less=True)
            products = self._products(m, n, [p[n] for p in pixels], [w[n] for w in weights])
            summed = (total + products)[: len(total)]
            with m.If(adds):
                m.d.sync += total.eq(Mux(ends, channel.bias, summed))
            scaled = scale(m, delay(m, summed), channel.shift, self._bits)
            m.d.comb += results.i.payload[n].eq(scaled)
        m.d.comb += results.i.valid.eq(delay(m, emitting, latency + 1 + SCALE_LATENCY, reset=True))

        reserved = Signal(range(RESULT_SLOTS + 1))
        freed = delay(m, transfer(results.o), reset=True)
        count(m, reserved, up=entering & offered.emit, down=freed)
        # New biases and shifts must wait for the pixels that still need the old ones.
        recent = Signal(latency + SCALE_LATENCY)
        m.d.sync += recent.eq(Cat(is_pixel, recent))
        draining = delay(m, is_pixel | recent.any(), reset=True)
        constant = offered.kind.as_value()[1]
        m.d.comb += [
            self.words.ready.eq(Mux(constant, ~draining & self.curve.ready, ~reserved[-1])),
            self.curve.valid.eq(self.words.valid & (offered.kind == Kind.CURVE) & ~draining),
            self.curve.payload.eq(self.words.payload.word),
        ]
        return m

    def _window(self, m: Module, step: Value, is_pixel: Value) -> list[data.View]:
        """This step's latest words less the zero point, oldest first, two cycles after entering."""
        offered = self.words.payload
        centred = Signal(data.ArrayLayout(signed(9), self._lanes), reset_less=True)
        for lane, byte in zip(centred, offered.word, strict=True):
            m.d.sync += lane.eq(Mux(offered.padding, 0, byte - offered.tag.zero))
        window = [centred]
        for age in range(1, self._taps):
            m.submodules[f"history_{age}"] = ram = Ram(centred.shape().size, DEPTHWISE_STEPS)
            m.d.comb += [*ram.store(step, window[0], when=is_pixel), ram.read_address.eq(step)]
            window.insert(0, centred.shape()(ram.read_data))
        return [delay(m, word) for word in window]

    def _weights(self, m: Module, word: Value, role: data.View, store: Value) -> list[data.View]:
        """This step's weights, leftmost first. Taps past the kernel's edges are zero."""
        m.submodules.in_use = in_use = Ram(self._taps, DEPTHWISE_STEPS)
        m.d.comb += in_use.store(role.step, role.taps, when=store)
        # Read a cycle early, to reach every lane in time. Channel words cover the write's delay.
        m.d.comb += in_use.read_address.eq(self.words.payload.tag.step)
        weights = []
        for tap, own in enumerate(role.taps & ~(role.taps >> 1)):
            m.submodules[f"weights_{tap}"] = ram = Ram(len(word), DEPTHWISE_STEPS)
            m.d.comb += ram.store(role.step, word, when=store & own)
            m.d.comb += ram.read_address.eq(role.step)
            used = Mux(delay(m, in_use.read_data[tap]), ram.read_data, 0)
            weights.append(data.ArrayLayout(signed(8), self._lanes)(delay(m, used)))
        return weights

    def _products(self, m: Module, lane: int, pixels: list[Value], weights: list[Value]) -> Value:
        """One lane's sum of products, a cycle after the multipliers' for each extra tap."""
        total = None
        for tap, (pixel, weight) in enumerate(zip(pixels, weights, strict=True)):
            age = self._taps - 1 - tap
            dsp, inferred = age * self._lanes + lane < self._dsps, age < INFERRED_TAPS
            multiplier = Multiplier(pixel.shape(), weight.shape(), dsp=dsp, inferred=inferred)
            m.submodules[f"multiplier_{lane}_{tap}"] = multiplier
            m.d.comb += [multiplier.a.eq(pixel), multiplier.b.eq(weight)]
            product = multiplier.product
            total = product if tap == 0 else delay(m, total + delay(m, product, tap - 1))
        return total
