"""Each module as one self-contained Verilog file, with its test bench."""

import inspect

from amaranth.lib import data, wiring

from boards.export.benches.anchors import anchors_bench
from boards.export.benches.core import core_bench
from boards.export.benches.engine import engine_bench
from boards.export.benches.frame import Bench
from boards.export.netlist import to_verilog
from boards.export.ports import Exported, bit_fields
from boards.export.register_map import c_header, markdown
from boards.export.zynq import BLOCK_DESIGN
from rtl.anchors import AnchorGenerator
from rtl.config import Target
from rtl.core.engines import build_engine
from rtl.io.axi.core import AxiCore
from rtl.isa.header import Engine
from sim.check import MODULES

ENGINES = {
    "depthwise": Engine.DEPTHWISE,
    "pointwise": Engine.POINTWISE,
    "roi_pool": Engine.POOL,
    "nms": Engine.BOXES,
    "table": Engine.TABLE,
}
BENCH_FOLDER = "test"


def modules_of(target: Target) -> list[str]:
    return [m for m in MODULES if m not in ENGINES or ENGINES[m] in target.core.engines]


def module_files(module: str, target: Target) -> dict[str, str]:
    """The text of each file, by its path in the output folder."""
    name, (component, bench) = f"rcnn_{module}", _build(module, target)
    exported = Exported(component)
    files = {f"{name}.v": _describe(name, target, component, exported) + to_verilog(exported, name)}
    for file, text in bench.files(name, exported.ports).items():
        files[f"{BENCH_FOLDER}/{file}"] = text
    if module == "core":
        files |= {"rcnn_registers.h": c_header(target), "rcnn_registers.md": markdown(target)}
        files["rcnn_zynq.tcl"] = BLOCK_DESIGN
    return files


def _build(module: str, target: Target) -> tuple[wiring.Component, Bench]:
    if module == "core":
        return AxiCore(target), core_bench([m for m in modules_of(target) if m in ENGINES], target)
    if module == "anchors":
        return AnchorGenerator(), anchors_bench(target)
    unit = build_engine(ENGINES[module], target.core)
    return unit, engine_bench(module, ENGINES[module], unit, target)


def _describe(name: str, target: Target, component: wiring.Component, exported: Exported) -> str:
    lines = [
        f"{name} for {target.name}, from `fpga-rcnn verilog`. Do not edit.",
        "SPDX-License-Identifier: Apache-2.0",
        "",
        *inspect.cleandoc(type(component).__doc__ or "").replace("``", "").splitlines(),
    ]
    for port in exported.ports:
        if isinstance(layout := port.inner.shape(), data.StructLayout):
            lines += ["", f"{port.name}:"]
            lines += [f"  {bits:<11}{field}" for bits, field in bit_fields(layout)]
    return "".join(f"// {line}".rstrip() + "\n" for line in lines)
