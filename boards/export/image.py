"""A program as one block of memory, and where a host finds its inputs and outputs."""

from typing import Any

from compiler.job import Job
from compiler.lowering.network import Feed
from compiler.program import Program
from rtl.io.axi.bus import PAGE_BITS
from rtl.io.axi.registers import REGISTERS

FORMAT = 1
PAGE_BYTES = 1 << PAGE_BITS


def image_size(program: Program) -> int:
    """Everything that the core reads or writes, in whole pages."""
    return program.memory_bytes + -program.memory_bytes % PAGE_BYTES


def memory_image(program: Program, job: Job) -> bytes:
    image = bytearray(image_size(program))
    for address, content in (*job.resident, *job.inputs):
        image[address : address + len(content)] = content
    return bytes(image)


def describe(program: Program, job: Job) -> dict[str, Any]:
    """What ``layout.json`` says of any model."""
    network = program.network
    return {
        "format": FORMAT,
        "board": job.target.name,
        "identity": job.target.core.identity,
        "size": image_size(program),
        "alignment": PAGE_BYTES,
        "entry": job.entry,
        "lanes": job.target.core.lanes,
        "registers": {name: register.offset for name, register in REGISTERS.items()},
        "inputs": [
            _input(program, feed) | {"place": _place(program, name)}
            for source in program.input_shapes
            for name, feed in network.feeds.items()
            if feed.source == source
        ],
        "outputs": [
            {
                "name": name,
                "shape": list(network.shapes[name]),
                "place": _place(program, name),
                "slots": network.layouts[name].slots.tolist(),
            }
            for name in network.outputs
        ],
    }


def _place(program: Program, name: str) -> dict[str, int]:
    offset, layout = program.addresses[name], program.network.layouts[name]
    return {
        "offset": offset,
        "rows": layout.rows,
        "blocks": layout.blocks,
        "columns": layout.columns,
    }


def _input(program: Program, feed: Feed) -> dict[str, Any]:
    """A plain input is described as patches of one pixel."""
    shape = program.input_shapes[feed.source]
    patch = {"rows": 1, "columns": 1, "stride": 1, "top": 0, "left": 0}
    border = [0] * shape.channels
    if patches := feed.patches:
        op = patches.op
        left, _, top, _ = op.padding
        patch = dict(zip(patch, (patches.height, patches.width, op.stride, top, left), strict=True))
        border = list(op.channel_zeros) or [op.input_zero] * shape.channels
    return {"name": feed.source, "shape": list(shape), "patch": patch, "border": border}
