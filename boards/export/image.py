"""A program as one block of memory, and where a host finds its inputs and outputs."""

from typing import Any

from compiler.job import Job
from compiler.program import Program
from rtl.io.axi.bus import PAGE_BITS
from rtl.io.axi.registers import REGISTERS

FORMAT = 2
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
        "inputs": [_input(program, name) for name in network.inputs],
        "outputs": [
            {
                "name": name,
                "shape": list(network.shapes[held]),
                "place": _place(program, held),
                "slots": network.layouts[held].slots.tolist(),
            }
            for name, held in program.outputs.items()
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


def _input(program: Program, name: str) -> dict[str, Any]:
    """Strides in bytes, which describe plain pixels and words of channels alike."""
    layout = program.network.layouts[name]
    block = layout.columns * layout.lanes
    strides = {"row": layout.blocks * block, "block": block, "column": layout.lanes}
    if picture := program.pictures.get(name):
        strides = {"row": picture.row_bytes, "block": 0, "column": picture.channels}
    shape, offset = list(program.input_shapes[name]), program.addresses[name]
    return {"name": name, "shape": shape, "offset": offset, "strides": strides}
