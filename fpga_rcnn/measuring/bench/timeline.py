"""A picture of when each layer runs, and on which engine."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from compiler.files import write_atomically
from compiler.program import Program
from compiler.schedule.timing import TRANSFERS
from rtl.isa.header import Engine

COLOURS = dict(zip(Engine, ("0.6", "0.2", "C0", "C1", "C2", "C3", "C4"), strict=True))
MILLION = 1e6


def draw_timeline(program: Program, measured: int, title: str, path: Path) -> None:
    """One row for each layer, as scheduled, with a line where the RTL finished."""
    rows = {layer.name: row for row, layer in enumerate(program.layers)}
    figure = Figure(figsize=(12, 1.6 + 0.14 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for engine, colour in COLOURS.items():
        if tasks := [task for task in program.tasks if task.engine is engine]:
            axes.hlines(
                [rows[task.layer] for task in tasks],
                [task.start / MILLION for task in tasks],
                [(task.start + task.cycles) / MILLION for task in tasks],
                colors=colour,
                linewidth=2.5 if engine in TRANSFERS else 7,
                zorder=3 if engine in TRANSFERS else 2,
                label=engine.name.lower(),
            )
    axes.axvline(measured / MILLION, color="black", linestyle=":", label="done, on the RTL")
    axes.set_yticks(range(len(rows)), list(rows), fontsize=7, parse_math=False)
    axes.set(xlabel="million cycles, as scheduled", xlim=(0, None), ylim=(len(rows), -1))
    axes.set_title(title, parse_math=False)
    axes.grid(axis="y", linewidth=0.3)
    axes.legend(loc="lower left")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_atomically(path, picture.getvalue())
