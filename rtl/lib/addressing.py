"""The three patterns in which engines walk the scratchpad: lines, tiles and sliding windows."""

from collections.abc import Mapping, Sequence

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import data

from rtl.isa.operands import ADDRESS_BITS, VIEW, WINDOW
from rtl.lib.loops import LoopNest, Walker
from rtl.lib.pipeline import Pipeline

SIZE_BITS = WINDOW["rows"].width
POSITION_BITS = WINDOW["right"].width
COLUMN_STEP_BITS = WINDOW["column_step"].width


class LineWalker(Walker):
    """Consecutive addresses, counted off by loops whose names and widths are ``loops``."""

    def __init__(self, loops: Mapping[str, int], tag: ShapeLike = 0, **step: int) -> None:
        job = {"address": ADDRESS_BITS, **{f"{name}s": bits for name, bits in loops.items()}}
        super().__init__(list(loops), job=job, step={"address": ADDRESS_BITS, **step}, tag=tag)

    def counts(self, job: data.View) -> Mapping[str, Value]:
        return {name: job[f"{name}s"] for name in self._loops}

    def describe(
        self, m: Module, job: data.View, nest: LoopNest, pipe: Pipeline
    ) -> Mapping[str, Value]:
        address = Signal(ADDRESS_BITS, reset_less=True)
        with m.If(~nest.running):
            m.d.sync += address.eq(job.address)
        with m.Elif(pipe.enable):
            m.d.sync += address.eq(address + 1)
        return {"address": address}


class TileWalker(Walker):
    """Each block's rows of a view in turn. ``upsample`` visits each row and column twice."""

    def __init__(self, tag: ShapeLike = 0) -> None:
        sizes = dict.fromkeys(("columns", "rows", "blocks"), SIZE_BITS)
        super().__init__(
            ("column", "row", "block"),
            job={
                "view": VIEW,
                **sizes,
                "column_step": COLUMN_STEP_BITS,
                "upsample": 1,
                "odd_row": 1,
            },
            step={"address": ADDRESS_BITS},
            tag=tag,
        )

    def counts(self, job: data.View) -> Mapping[str, Value]:
        return {"column": job.columns, "row": job.rows, "block": job.blocks}

    def describe(
        self, m: Module, job: data.View, nest: LoopNest, pipe: Pipeline
    ) -> Mapping[str, Value]:
        view = job.view
        repeats = job.upsample & ~nest.offset("row", 1, 1, job.odd_row)
        row = nest.offset("row", Mux(repeats, 0, view.row_stride), ADDRESS_BITS)
        block = nest.offset("block", view.block_stride, ADDRESS_BITS, view.address)
        halves = Mux(job.upsample, 1, Cat(0, job.column_step))
        half_columns = nest.offset("column", halves, ADDRESS_BITS)
        line, column = pipe.stage(_sum(row, block), half_columns[1:])
        return {"address": _locate(pipe, view, line, column)}


class WindowWalker(Walker):
    """Every position of a sliding kernel, in the loop order that an engine asks for.

    The loops are ``column``, ``row``, ``kernel_column``, ``kernel_row``, ``block`` and, optionally,
    ``repeat`` and ``pass``. The last has two turns if the job says ``twice``, and otherwise one.
    """

    def __init__(self, loops: Sequence[str], tag: ShapeLike) -> None:
        counts = {"blocks": SIZE_BITS + 1, "repeats": SIZE_BITS}
        super().__init__(
            loops,
            job={"view": VIEW, "window": WINDOW, **counts, "twice": 1},
            step={"address": ADDRESS_BITS, "padding": 1},
            tag=tag,
        )

    def counts(self, job: data.View) -> Mapping[str, Value]:
        sliding = ("column", "row", "kernel_column", "kernel_row")
        return {name: job.window[f"{name}s"] for name in sliding} | {
            "block": job.blocks,
            "repeat": job.repeats,
            "pass": Cat(~job.twice, job.twice),
        }

    def describe(
        self, m: Module, job: data.View, nest: LoopNest, pipe: Pipeline
    ) -> Mapping[str, Value]:
        view, window = job.view, job.window
        kernel_bits = len(window.kernel_rows) + len(window.row_dilation)
        column, row, line, block = pipe.stage(
            nest.offset("column", window.column_step, POSITION_BITS)
            + nest.offset("kernel_column", window.column_dilation, kernel_bits),
            nest.offset("row", window.row_step, POSITION_BITS)
            + nest.offset("kernel_row", window.row_dilation, kernel_bits),
            _sum(
                nest.offset("row", window.row_jump, ADDRESS_BITS),
                nest.offset("kernel_row", view.row_stride, ADDRESS_BITS),
            ),
            nest.offset("block", view.block_stride, ADDRESS_BITS, view.address),
        )
        line, column, *outside = pipe.stage(
            _sum(line, block),
            column,
            row < window.top,
            row >= window.bottom,
            column < window.left,
            column >= window.right,
        )
        stage = pipe.depth
        address = _locate(pipe, view, line, column)
        return {"address": address, "padding": pipe.catch_up(Cat(outside).any(), stage)}


def _sum(a: Value, b: Value) -> Value:
    return (a + b)[:ADDRESS_BITS]


def _locate(pipe: Pipeline, view: data.View, line: Value, column: Value) -> Value:
    (address,) = pipe.stage(_sum(line, column))
    wrapped = (address - view.ring_size)[:ADDRESS_BITS]
    return Mux(*pipe.stage(address >= view.ring_end, wrapped, address))
