"""The core's engines, and their places on the scratchpad's buses."""

from typing import Any

from rtl.boxes import BoxEngine
from rtl.config import CoreConfig
from rtl.core.dma import LoadEngine, StoreEngine
from rtl.depthwise import DepthwiseEngine
from rtl.isa.header import Engine
from rtl.pointwise import PointwiseEngine
from rtl.pool import PoolEngine
from rtl.table import TableEngine

READ_BUSES = (
    ((Engine.POINTWISE, "read"),),
    ((Engine.DEPTHWISE, "read"), (Engine.POOL, "read"), (Engine.BOXES, "read")),
    (
        (Engine.POINTWISE, "read_weights"),
        (Engine.POINTWISE, "read_residual"),
        (Engine.STORE, "read"),
        (Engine.TABLE, "read"),
    ),
)
"""Each bus's read ports, most urgent first. The array's activations never wait."""

WRITERS = (Engine.LOAD, Engine.DEPTHWISE, Engine.POOL, Engine.TABLE, Engine.BOXES, Engine.POINTWISE)
"""Most urgent first. The array has a bus of its own if there are several banks."""


def build_engine(engine: Engine, config: CoreConfig) -> Any:
    lanes = config.lanes
    match engine:
        case Engine.LOAD:
            return LoadEngine(lanes=lanes)
        case Engine.STORE:
            return StoreEngine(lanes=lanes)
        case Engine.POINTWISE:
            pixels, dsps = config.accumulator_pixels, config.pointwise_dsps
            curves, winograd = config.general_layers, config.winograd
            return PointwiseEngine(
                lanes=lanes, pixels=pixels, dsps=dsps, curves=curves, winograd=winograd
            )
        case Engine.DEPTHWISE:
            taps, units = config.depthwise_taps, config.depthwise_curve_units
            return DepthwiseEngine(
                lanes=lanes, dsps=config.depthwise_dsps, taps=taps, curve_units=units
            )
        case Engine.POOL:
            return PoolEngine(lanes=lanes, general_layers=config.general_layers)
        case Engine.TABLE:
            return TableEngine(lanes=lanes)
        case Engine.BOXES:
            return BoxEngine(lanes=lanes, general_layers=config.general_layers)
