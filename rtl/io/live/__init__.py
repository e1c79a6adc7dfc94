"""A camera, the core and a display, with no host; docs/live.md describes them."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from rtl.clocks import Clocks
from rtl.io.launcher import AUTOMATIC_RUNS
from rtl.io.link.ports import page, part_ports
from rtl.io.link.protocol import Page
from rtl.io.live.camera import CAMERA_PINS, Capture, Scaler
from rtl.io.live.director import Director
from rtl.io.live.display import Display
from rtl.io.live.dvi import DVI_PINS
from rtl.io.live.recorder import Recorder
from rtl.io.live.scene import MODE, SCENE
from rtl.lib.pipeline import assign, delay
from rtl.lib.ports import MEMORY_PORT

LIVE_PINS = wiring.Signature({"camera": Out(CAMERA_PINS), "dvi": Out(DVI_PINS)})


class Live(wiring.Component):
    """``memory`` has the display's port first, since a late row would show."""

    def __init__(self, clocks: Clocks, *, lanes: int) -> None:
        self._clocks, self._lanes = clocks, lanes
        ports = {"memory": Out(MEMORY_PORT).array(3), "runs": Out(AUTOMATIC_RUNS)}
        super().__init__(part_ports(LIVE_PINS) | ports)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.capture = capture = Capture(self._clocks)
        m.submodules.scaler = scaler = Scaler()
        m.submodules.recorder = recorder = Recorder()
        m.submodules.director = director = Director()
        m.submodules.display = display = Display(lanes=self._lanes)
        mode = delay(m, page(m, self.settings, Page.MODE, MODE))
        scene = page(m, self.settings, Page.SCENE, SCENE)

        wiring.connect(m, capture.o, scaler.i)
        wiring.connect(m, scaler.o, recorder.i)
        for inner, outer in (
            (capture.pins, self.pins.camera),
            (display.pins, self.pins.dvi),
            (director.runs, self.runs),
            (display.memory, self.memory[0]),
            (recorder.model_memory, self.memory[1]),
            (recorder.picture_memory, self.memory[2]),
        ):
            wiring.connect(m, inner, wiring.flipped(outer))
        m.d.comb += [
            *(part.scene.eq(scene) for part in (scaler, recorder, director, display)),
            *(part.enabled.eq(mode.camera) for part in (recorder, director)),
            capture.slow.eq(self.slow),
            recorder.slot.eq(director.capturing),
            director.captured.eq(recorder.done),
            director.blank.eq(display.blank),
            display.enabled.eq(mode.display),
            display.slot.eq(director.showing),
            display.has_picture.eq(director.has_picture),
        ]

        report = self.report
        m.d.comb += assign(
            report, has_camera=1, live=mode.camera, slot=director.latest, results=director.results
        )
        with m.If(scaler.o.valid & scaler.o.payload.last):
            m.d.sync += report.camera_frames.eq(report.camera_frames + 1)
        return m
