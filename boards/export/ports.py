"""The flat port names by which other tools recognise AXI4, AXI4-Lite and AXI4-Stream."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from amaranth.hdl import ClockDomain, Module, Shape, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

AXI_BUSES = ("s_axi", "m_axi")
STREAM_SUFFIXES = {"payload": "tdata", "valid": "tvalid", "ready": "tready"}


class Port(NamedTuple):
    name: str
    flow: wiring.Flow
    width: int
    inner: ValueLike


class Exported(wiring.Component):
    """A component under conventional names, with ``aclk`` and a synchronous ``aresetn``."""

    def __init__(self, inner: wiring.Component) -> None:
        self._inner = inner
        self.ports = list(_flatten(inner))
        members = {port.name: port.flow(port.width) for port in self.ports}
        super().__init__({"aclk": In(1), "aresetn": In(1), **members})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.domains.sync = sync = ClockDomain()
        m.d.comb += [sync.clk.eq(self.aclk), sync.rst.eq(~self.aresetn)]
        m.submodules.u = self._inner
        for port in self.ports:
            outer, inner = getattr(self, port.name), Value.cast(port.inner).as_unsigned()
            m.d.comb += outer.eq(inner) if port.flow == Out else inner.eq(outer)
        return m


def bit_fields(layout: data.Layout, prefix: str = "", low: int = 0) -> Iterator[tuple[str, str]]:
    """Each field's bits, as Verilog selects them, and its name."""
    for key, field in layout:
        name, start = f"{prefix}{key}", low + field.offset
        if isinstance(field.shape, data.StructLayout | data.UnionLayout):
            yield from bit_fields(field.shape, f"{name}.", start)
        else:
            signed = " (signed)" if Shape.cast(field.shape).signed else ""
            yield f"[{start + field.width - 1}:{start}]", name + signed


def _flatten(component: wiring.Component) -> Iterator[Port]:
    for path, member, value in component.signature.flatten(component):
        *interface, last = map(str, path)
        name, width = "_".join(interface), len(Value.cast(value))
        if path[0] in AXI_BUSES and last == "payload":
            for key, field in value.shape():
                yield Port(name + key, member.flow, field.width, value[key])
        elif path[0] in AXI_BUSES:
            yield Port(name + last, member.flow, width, value)
        elif interface and last in STREAM_SUFFIXES:
            side = "m" if (member.flow == Out) != (last == "ready") else "s"
            # AXI4-Stream carries whole bytes.
            width += -width % 8 if last == "payload" else 0
            yield Port(f"{side}_axis_{name}_{STREAM_SUFFIXES[last]}", member.flow, width, value)
        else:
            yield Port("_".join([*interface, last]), member.flow, width, value)
