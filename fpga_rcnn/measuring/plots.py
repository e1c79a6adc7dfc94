"""The pictures that ``train`` and ``eval`` save."""

import io
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from fpga_rcnn.datasets.samples import Dataset
from fpga_rcnn.images.drawing import caption_for, font_for
from fpga_rcnn.images.saving import save_image
from fpga_rcnn.measuring.metrics import Found, precision_and_recall
from fpga_rcnn.measuring.mistakes import draw_mistakes

MOST_CURVES = 20

Points = Sequence[tuple[float, float]]


def save_plots(dataset: Dataset, found: Sequence[Sequence[Found]], folder: Path) -> None:
    save_plot(plot_precision(dataset, found), folder / "precision-recall.png")
    if sheet := draw_mistakes(dataset, found):
        save_image(sheet, folder / "mistakes.jpg")


def save_plot(figure: Figure, path: Path) -> None:
    figure.savefig(content := io.BytesIO(), format="png", dpi=120)
    save_image(Image.open(content), path)


def plot_progress(losses: Points, scores: Points) -> Figure:
    figure = Figure((10 if scores else 6, 4), layout="constrained")
    panels = [("Training loss", losses), ("Float AP50 on a sample of held-out pictures", scores)]
    for number, (title, points) in enumerate(panels[: 1 + bool(scores)], start=1):
        axes = figure.add_subplot(1, 1 + bool(scores), number, title=title, xlabel="epoch")
        axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 20 else "")
        axes.set_xlim(left=0)
        axes.set_ylim(0, 100 if points is scores else None)
        axes.grid(alpha=0.3)
    return figure


def plot_precision(dataset: Dataset, found: Sequence[Sequence[Found]]) -> Figure:
    """Every class's curve. The weakest are coloured and named."""
    curves = {name: precision_and_recall(name, dataset, found) for name in dataset.classes}
    areas = {name: curve.area() for name, curve in curves.items() if curve.wanted}
    figure = Figure((8.5, 5.5), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1.01), ylim=(0, 1.01), xlabel="recall", ylabel="precision")
    axes.set_title("Precision against recall, at an IoU of 0.5")
    axes.grid(alpha=0.3)
    colours, named = matplotlib.colormaps["tab10"], {}
    for rank, name in enumerate(sorted(areas, key=areas.__getitem__)):
        recall, precision = curves[name].outline()
        if rank >= MOST_CURVES:
            axes.plot(recall, precision, color="0.85", linewidth=0.7, zorder=1)
            continue
        (line,) = axes.plot(recall, precision, "-" if rank < 10 else "--", color=colours(rank % 10))
        named[line] = f"{100 * areas[name]:.0f}  {caption_for(name, dataset.classes)}"
    legend = figure.legend(named, named.values(), loc="outside right upper", title="area, class")
    for text in legend.get_texts():
        text.set(parse_math=False, fontproperties=Path(str(font_for(text.get_text()))))
    return figure
