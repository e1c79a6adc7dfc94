"""AXI4 and AXI4-Lite as their master sees them: each channel is a stream."""

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from rtl.isa.transfer import BEAT_BYTES

ADDRESS_BITS = 64
PAGE_BITS = 12
"""No burst may cross a multiple of 4 KB."""
LITE_ADDRESS_BITS = 12
LITE_BYTES = 4

INCREMENTING = 0b01
BUFFERABLE_MODIFIABLE = 0b0011


def _bus(address: dict[str, int], data_bytes: int, **extra: dict[str, int]) -> wiring.Signature:
    channels = {
        "aw": (Out, address),
        "w": (Out, {"data": 8 * data_bytes, "strb": data_bytes}),
        "b": (In, {"resp": 2}),
        "ar": (Out, address),
        "r": (In, {"data": 8 * data_bytes, "resp": 2}),
    }
    return wiring.Signature(
        {
            name: flow(stream.Signature(data.StructLayout(fields | extra.get(name, {}))))
            for name, (flow, fields) in channels.items()
        }
    )


AXI = _bus(
    {"id": 1, "addr": ADDRESS_BITS, "len": 8, "size": 3, "burst": 2}
    | {"lock": 1, "cache": 4, "prot": 3, "qos": 4},
    BEAT_BYTES,
    w={"last": 1},
    b={"id": 1},
    r={"id": 1, "last": 1},
)
AXI_LITE = _bus({"addr": LITE_ADDRESS_BITS, "prot": 3}, LITE_BYTES)
