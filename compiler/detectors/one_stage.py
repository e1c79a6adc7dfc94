"""Compiling a YOLO or an SSD, from pixels to final boxes."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from compiler.detectors.exporters import choose_preparation, known_names
from compiler.detectors.framing import IMAGE, IMAGE_SIZE, Framing
from compiler.detectors.heads.framing import frame_for, refitted
from compiler.detectors.heads.guard import Trial, judge_boxes
from compiler.detectors.heads.head import Head
from compiler.detectors.heads.recognition import recognise
from compiler.detectors.heads.tables import DETECTIONS, Rules, head_op
from compiler.detectors.heads.taps import tap_head
from compiler.detectors.prepared import Prepared
from compiler.detectors.raw_heads import described
from compiler.errors import UserError
from compiler.float_graph.graph import FloatGraph
from compiler.floats import plain_floats
from compiler.graph import Graph
from compiler.ops.boxes import MAX_CLASSES
from compiler.preparation import Preparation
from compiler.quantiser import quantise
from compiler.quantiser.calibration import choose_samples
from compiler.quantiser.fitting import check_fits
from compiler.readers.reading import Reading
from rtl.config import Target
from rtl.isa.boxes import Scoring

VERIFIED_PICTURES = 4
SURVEYED_PICTURES = 16


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of ``fpga-rcnn compile`` that have these names."""

    size: Sequence[int] | None = None
    """The long side; or the height and width."""
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    classes: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    head: str | None = None
    anchors: Sequence[float] | None = None
    scale_xy: Sequence[float] | None = None


class CompiledDetector(NamedTuple):
    graph: Graph
    interface: dict[str, Any]
    errors: dict[str, float]


@plain_floats()
def compile_detector(
    reading: Reading, calibration: Sequence[Tensor] | Tensor, target: Target, options: Options
) -> CompiledDetector | None:
    """None if the head is not recognised.

    ``calibration`` is RGB pictures as bytes, or one batch of floats as the model takes them.
    """
    if not (head := _find_head(reading, options)):
        return None
    if not len(calibration):
        raise UserError("calibration needs at least one picture")
    preparation = choose_preparation(reading.metadata, options.mean, options.std, options.bgr)
    if preparation:
        print(f"the model takes {preparation}", file=sys.stderr)
    size, extras = options.size, {}
    if isinstance(calibration, Tensor):
        if size:
            raise UserError("size is for calibrating on pictures; prepared inputs have their own")
        prepared = Prepared.of(calibration, reading, preparation)
        preparation, extras = prepared.preparation, {"prepared": asdict(prepared)}
        calibration = prepared.pixels(calibration)
        size = calibration[0].shape[1:]
    elif not preparation:
        raise UserError(
            "the model does not say how its pictures are prepared: give --std, and --mean and "
            "--bgr if they apply (a YOLO takes --std 255)"
        )
    elif reading.input_shape.channels == 1:
        calibration = [rgb_to_grayscale(picture) for picture in calibration]
    framing = frame_for(head, reading.cut().graph, size)
    compiled = compile_head(
        reading, head, calibration, framing, preparation, target, options, Rules.usual(head)
    )
    return compiled._replace(interface=compiled.interface | extras)


def compile_head(
    reading: Reading,
    head: Head,
    pictures: Sequence[Tensor],
    framing: Framing,
    preparation: Preparation,
    target: Target,
    options: Options,
    rules: Rules,
) -> CompiledDetector:
    graph = _with_free_names(reading.cut().graph)
    head = head.renamed(_free)
    names, kept = _classes(head, reading.metadata, options)
    if not target.core.general_layers:
        raise UserError(f"{target.name} has no room to decode a {head.coding.value} head")
    check_fits(graph.layers, target)
    bins = f", {head.bins} bins a side" * bool(head.bins)
    print(
        f"{head.coding.value} head: {len(head.levels)} levels{bins}, {len(kept)} of "
        f"{head.class_count} classes",
        file=sys.stderr,
    )

    first = framing.input_shapes(*pictures[0].shape[1:])[IMAGE]
    pictures = [pictures[n] for n in choose_samples(len(pictures), first)]
    own_size = replace(framing, fixed_size=reading.input_shape[:0:-1], frame=None, multiple=1)
    reading.verify([preparation(own_size.inputs(x)[IMAGE]) for x in pictures[:VERIFIED_PICTURES]])
    frames = [framing.inputs(picture, antialias=True)[IMAGE] for picture in pictures]
    surveyed = range(0, len(frames), -(-len(frames) // SURVEYED_PICTURES))
    seen = [
        dict(zip(graph.outputs, graph.run(preparation(frames[n])), strict=True)) for n in surveyed
    ]

    head = refitted(head.keeping(kept), graph, first)
    tapped = tap_head(graph, head, seen)
    op = replace(head_op(tapped.head, IMAGE_SIZE, tapped.formats, rules), classes=len(kept))
    quantised = quantise(
        tapped.graph, frames, input=preparation, fixed=tapped.formats, judged=False
    )
    trials = [
        Trial(
            framing.resized(*pictures[n].shape[1:]),
            maps,
            [quantised.quantised[x][n] for x in op.inputs[1:]],
        )
        for n, maps in zip(surveyed, seen, strict=True)
    ]
    judge_boxes(head, op, rules, trials, quantised.errors)
    whole = replace(
        quantised.graph,
        inputs=(IMAGE, IMAGE_SIZE),
        ops=(*quantised.graph.ops, op),
        outputs=(op.name,),
    )
    interface = {"classes": [names[n] for n in kept], "framing": asdict(framing)}
    return CompiledDetector(whole, interface, quantised.errors)


def _find_head(reading: Reading, options: Options) -> Head | None:
    cut = reading.cut()
    if head := recognise(cut):
        if options.head or options.anchors or options.scale_xy:
            raise UserError(
                f"the model decodes its own {head.coding.value} boxes; --head, --anchors and "
                "--scale-xy are only for raw outputs"
            )
        return head
    if options.head:
        names = options.classes or known_names(reading.metadata)
        return described(cut, options.head, options.anchors, options.scale_xy, len(names or ()))
    if options.anchors or options.scale_xy:
        raise UserError("--anchors and --scale-xy need --head, to say how the outputs are decoded")
    return None


def _classes(
    head: Head, metadata: Mapping[str, str], options: Options
) -> tuple[list[str], list[int]]:
    """Every class's name, and the numbers of those to keep."""
    count, has_background = head.class_count, head.scoring is Scoring.SOFTMAX
    numbers = [str(n + has_background) for n in range(count)]
    names = [str(name) for name in options.classes or known_names(metadata) or numbers]
    if len(names) != count:
        besides = " besides the background" * has_background
        if options.anchors:
            besides += f" with {len(head.levels[0].anchors)} anchors on each level"
        source = "were given" if options.classes else "are in its metadata"
        raise UserError(f"the model has {count} classes{besides}, but {len(names)} names {source}")
    for name in options.keep or ():
        if name not in names:
            near = ", ".join(get_close_matches(name, names, cutoff=0))
            raise UserError(f"--keep: the model has no class {name!r}; the nearest are {near}")
    kept = [n for n, name in enumerate(names) if not options.keep or name in options.keep]
    if (count if has_background else len(kept)) >= MAX_CLASSES:
        advice = "; choose some with --keep" * (not has_background)
        raise UserError(f"{count} classes are more than the box engine's {MAX_CLASSES - 1}{advice}")
    return names, kept


def _free(name: str) -> str:
    is_taken = name in (IMAGE, IMAGE_SIZE) or name.startswith(DETECTIONS)
    return f"model.{name}" if is_taken else name


def _with_free_names(graph: FloatGraph) -> FloatGraph:
    """The graph with its input called ``IMAGE``, and none of a detector's own names in use."""
    aliases = {layer.name: _free(layer.name) for layer in graph.layers} | {graph.input: IMAGE}
    layers = (replace(layer, name=aliases[layer.name]) for layer in graph.layers)
    return replace(graph, input=IMAGE).with_layers(layers, aliases)
