"""The commands of loads, stores and copies, once every buffer has its address."""

from compiler.lowering.pixels import Patches
from compiler.lowering.step import Command
from compiler.schedule.tasks import Access, Buffer
from rtl.isa.table import TABLE
from rtl.isa.transfer import BEAT_BYTES, LOAD, TRANSFER


def transfer(lanes: int, memory: Access, chip: Access) -> list[Command]:
    """A store, or a load with no picture: that is a brief instruction of the same words."""
    beats, (_, words, runs, stride) = lanes // BEAT_BYTES, memory.runs
    fields = {
        "memory_address": memory.address * beats,
        "memory_stride": stride * beats if runs > 1 else 0,
        "scratchpad_address": chip.address,
        "words": words,
        "runs": runs,
    }
    return [Command(TRANSFER, fields)]


def load_patches(patches: Patches, rows: range, picture: Buffer, chip: Access) -> list[Command]:
    """``rows`` are all real, or all in the border."""
    stride, blank = patches.picture.row_bytes // BEAT_BYTES, rows.start not in patches.real_rows
    start = picture.address * patches.lanes // BEAT_BYTES
    fields = {
        "picture": patches.fields(blank=blank),
        "memory_address": 0 if blank else start + (rows.start - patches.top) * stride,
        "memory_stride": stride,
        "scratchpad_address": chip.address,
        "runs": len(rows),
    }
    return [Command(LOAD, fields)]


def copy(table: Access, source: Access, target: Access, words: int) -> list[Command]:
    """One run of words through the table engine, whose ``table`` changes nothing."""
    places = {"source": {"address": source.address}, "target": {"address": target.address}}
    return [Command(TABLE, {"table": table.address, **places, "words": words, "rows": 1})]
